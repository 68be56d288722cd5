//! Makes tonic's client and server, with no need for protoc.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let method = |name: &str, route: &str, output: &str| {
        let method = Method::builder().name(name).route_name(route);
        let method = method.input_type("crate::grpc::Put").output_type(output);
        method.codec_path("tonic_prost::ProstCodec").build()
    };
    let service = Service::builder().name("Store").package("compare");
    let service = service.method(method("ask", "Ask", "u64")).method(method(
        "tell",
        "Tell",
        "crate::grpc::Empty",
    ));
    Builder::new().compile(&[service.build()]);
}
