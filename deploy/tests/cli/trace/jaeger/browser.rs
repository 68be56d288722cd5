//! Drives Chromium through the DevTools protocol, on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::scene::{Scene, wait_until};

/// It resolves no name, so it reaches only the test's own server.
const CHROMIUM: &str = r#"exec chromium --headless --no-sandbox --disable-gpu --no-first-run \
    --disable-background-networking --disable-component-update --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir="$0" \
    --remote-debugging-pipe about:blank 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
}

impl Browser {
    pub fn open(scene: &Scene, url: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", CHROMIUM]).arg(scene.path("profile"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: None, calls: 0 };
        let page = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let page = json!({ "targetId": page["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", page)["sessionId"].take());
        let size =
            json!({ "width": 1280, "height": 1380, "deviceScaleFactor": 1, "mobile": false });
        browser.call("Emulation.setDeviceMetricsOverride", size);
        browser.call("Page.navigate", json!({ "url": url }));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|session| call["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{call}\0").unwrap();
        let messages = (&mut self.answers).split(0).map(Result::unwrap);
        let mut messages = messages.map(|bytes| serde_json::from_slice::<Value>(&bytes).unwrap());
        let mut answer =
            messages.find(|answer| answer["id"] == self.calls).expect("Chromium ended");
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    /// Waits until an element with this text is there, and calls a function of JavaScript on it.
    fn with(&mut self, selector: &str, text: &str, function: &str) -> Value {
        let expression = format!(
            "[...document.querySelectorAll({})].filter(e => e.textContent.includes({}))\
             .slice(0, 1).map({function})[0]",
            json!(selector),
            json!(text)
        );
        let mut result = Value::Null;
        wait_until(&format!("{selector} with {text:?}"), || {
            result = self.call("Runtime.evaluate", json!({ "expression": expression }));
            assert!(result["exceptionDetails"].is_null(), "{result}");
            result["result"]["type"] != "undefined"
        });
        result["result"].take()
    }

    pub fn wait_for(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "e => true");
    }

    pub fn click(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "e => (e.click(), true)");
    }

    /// Shows the children of the first folded span with this name.
    pub fn unfold(&mut self, name: &str) {
        let row = ".span-name-wrapper:has(.is-children-collapsed)";
        self.with(row, name, "e => (e.querySelector('.SpanTreeOffset').click(), true)");
    }

    pub fn upload(&mut self, selector: &str, file: &Path) {
        let input = self.with(selector, "", "e => e")["objectId"].take();
        self.call("DOM.setFileInputFiles", json!({ "objectId": input, "files": [file] }));
    }

    pub fn save_picture(&mut self, path: &Path) {
        let picture = self.call("Page.captureScreenshot", json!({}));
        let mut decoder = Command::new("base64");
        decoder.arg("-d").stdin(Stdio::piped()).stdout(std::fs::File::create(path).unwrap());
        let mut decoder = decoder.spawn().unwrap();
        write!(decoder.stdin.take().unwrap(), "{}", picture["data"].as_str().unwrap()).unwrap();
        assert!(decoder.wait().unwrap().success());
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends, with all its processes, when the pipe closes.
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
