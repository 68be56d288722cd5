# The example `kv` as a Kubernetes StatefulSet. No real cluster has run this manifest; docs/services.md says
# what has been tested. Make the secret first:
#
#   kubectl create secret generic kv --from-literal=secret="$(head -c 24 /dev/urandom | base64)"
apiVersion: v1
kind: Service
metadata:
  name: kv-members
spec:
  clusterIP: None
  # A member is ready only once it has been admitted, and for that the others must find each other by name.
  publishNotReadyAddresses: true
  selector: { app: kv }
  ports:
    - { name: members, protocol: UDP, port: 47000 }
---
apiVersion: v1
kind: Service
metadata:
  name: kv
spec:
  selector: { app: kv }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kv
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: kv }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kv
spec:
  serviceName: kv-members
  # Lengthen the range in RANKWIRE_MEMBERS before raising this, and shorten it after lowering this.
  replicas: 4
  # A cold start needs every member, so no pod may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: kv }
  template:
    metadata:
      labels: { app: kv }
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: kv
          # Your own image, which holds the program.
          image: kv
          command: [kv, "0.0.0.0:8080"]
          env:
            - { name: RANKWIRE_MEMBERS, value: "kv-{0..3}.kv-members:47000" }
            - { name: RANKWIRE_SECRET_FILE, value: /run/secrets/kv/secret }
            # A cold start waits for a pod that is slow to be scheduled.
            - { name: RANKWIRE_JOIN_TIMEOUT, value: "0" }
            # The generations' own UDP ports. A NetworkPolicy must allow these between the pods too.
            - { name: RANKWIRE_PORTS, value: 47001-47008 }
            # A new image is another executable, and the members exchange types of their own.
            - { name: RANKWIRE_SCHEMA, value: kv-1 }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: members, containerPort: 47000, protocol: UDP }
          # The example opens this port once it has been handed its shards.
          readinessProbe:
            tcpSocket: { port: http }
            periodSeconds: 1
          # SIGTERM waits until the pod has been taken out of the service `kv`. This needs Kubernetes 1.30.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          volumeMounts:
            - { name: secret, mountPath: /run/secrets/kv, readOnly: true }
      volumes:
        - name: secret
          secret: { secretName: kv }
