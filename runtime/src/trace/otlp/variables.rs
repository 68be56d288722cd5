//! OpenTelemetry's standard variables. The manual lists each one that is read.
//!
//! As the specification says, an empty one counts as not set, a choice is read in any case, and a value that
//! makes no sense is ignored with a warning.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::error::{self, Result};
use crate::settings::Environment;

const PROTOCOL: &str = "http/protobuf";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A variable that is set.
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

/// How requests are made.
#[derive(Debug, PartialEq)]
pub(super) struct Options {
    pub headers: HeaderMap,
    /// For one batch of spans, with its retries.
    pub timeout: Option<Duration>,
    pub compresses: bool,
    /// What has been ignored.
    pub warnings: Vec<String>,
}

/// One of the exporter's variables, unless its form for traces alone is set.
pub(super) fn of_exporter(environment: Environment, name: &str) -> Option<Variable> {
    let names = [name.replace("_OTLP_", "_OTLP_TRACES_"), name.to_owned()];
    names.into_iter().find_map(|name| named(environment, name))
}

fn named(environment: Environment, name: impl Into<String>) -> Option<Variable> {
    let name = name.into();
    let value = environment(&name)?.trim().to_owned();
    (!value.is_empty()).then_some(Variable { name, value })
}

impl Variable {
    fn is(&self, choices: &[&str]) -> bool {
        let is_choice = |word: &str| choices.iter().any(|it| it.eq_ignore_ascii_case(word.trim()));
        self.value.split(',').any(is_choice)
    }

    /// The entries of a list such as `a=1,b=x%20y`. One with no key is `None`.
    fn pairs(&self) -> impl Iterator<Item = Option<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        self.value.split(',').filter(|entry| !entry.trim().is_empty()).map(move |entry| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((decode(key), decode(value)))
        })
    }
}

/// What `OTEL_TRACES_EXPORTER` can name, beside `otlp`.
const OTHER_EXPORTERS: [&str; 6] =
    ["none", "console", "logging", "zipkin", "jaeger", "otlp/stdout"];
const OTHER_PROTOCOLS: [&str; 2] = ["grpc", "http/json"];

/// Whether spans are to go to no OTLP collector.
pub(super) fn is_off(environment: Environment) -> bool {
    named(environment, "OTEL_SDK_DISABLED").is_some_and(|it| it.value.eq_ignore_ascii_case("true"))
        || named(environment, "OTEL_TRACES_EXPORTER")
            .is_some_and(|names| names.is(&OTHER_EXPORTERS) && !names.is(&["otlp"]))
}

pub(super) fn check_protocol(environment: Environment) -> Result<()> {
    let protocol = of_exporter(environment, "OTEL_EXPORTER_OTLP_PROTOCOL");
    protocol.filter(|it| it.is(&OTHER_PROTOCOLS)).map_or(Ok(()), |Variable { name, value }| {
        Err(error::invalid(format!("{name} is {value}, but only {PROTOCOL} is spoken")))
    })
}

/// The attributes that the user gives to every resource.
pub(super) fn resource_attributes(environment: Environment) -> Vec<(String, String)> {
    let list = named(environment, "OTEL_RESOURCE_ATTRIBUTES");
    list.iter().flat_map(Variable::pairs).flatten().collect()
}

/// The `service.name` of a job's spans.
pub fn service_name(environment: Environment) -> String {
    let mut attributes = resource_attributes(environment).into_iter();
    let listed = attributes.rfind(|(key, _)| key == "service.name").map(|(_, name)| name);
    let named = named(environment, "OTEL_SERVICE_NAME").map(|variable| variable.value);
    named.or(listed).unwrap_or_else(|| "rankwire".into())
}

impl Options {
    pub(super) fn read(environment: Environment) -> Self {
        let mut warnings = Vec::new();
        let mut valid = |variable: Option<Variable>, expected, is_valid: fn(&Variable) -> bool| {
            let Variable { name, value } = variable.as_ref()?;
            if !variable.as_ref().is_some_and(is_valid) {
                warnings.push(format!("{name} is ignored: it is {value:?}; expected {expected}"));
                return None;
            }
            variable
        };
        let exporters = named(environment, "OTEL_TRACES_EXPORTER");
        valid(exporters, "otlp or none", |it| it.is(&["otlp"]) || it.is(&OTHER_EXPORTERS));
        valid(named(environment, "OTEL_SDK_DISABLED"), "true or false", |it| {
            it.is(&["true", "false"])
        });
        let protocol = of_exporter(environment, "OTEL_EXPORTER_OTLP_PROTOCOL");
        valid(protocol, PROTOCOL, |it| it.is(&[PROTOCOL]) || it.is(&OTHER_PROTOCOLS));
        let compression = of_exporter(environment, "OTEL_EXPORTER_OTLP_COMPRESSION");
        let compression = valid(compression, "gzip or none", |it| it.is(&["gzip", "none"]));
        let timeout = of_exporter(environment, "OTEL_EXPORTER_OTLP_TIMEOUT");
        let timeout = valid(timeout, "milliseconds", |it| it.value.parse::<u32>().is_ok());
        let timeout = timeout.and_then(|it| it.value.parse().ok()).map(Duration::from_millis);

        let mut headers = HeaderMap::new();
        if let Some(list) = of_exporter(environment, "OTEL_EXPORTER_OTLP_HEADERS") {
            let header = |(name, value): (String, String)| {
                Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
            };
            for (pair, place) in list.pairs().zip(1..) {
                match pair.and_then(header) {
                    Some((name, value)) => _ = headers.insert(name, value),
                    // It may be a secret, so it is not quoted.
                    None => warnings.push(format!(
                        "entry {place} of {} is ignored; expected NAME=VALUE",
                        list.name
                    )),
                }
            }
        }
        Self {
            headers,
            timeout: timeout.or(Some(DEFAULT_TIMEOUT)).filter(|time| !time.is_zero()),
            compresses: compression.is_some_and(|it| it.is(&["gzip"])),
            warnings,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// `variables` are as a shell would take them, with no quotes.
    pub fn environment(variables: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let mut pairs = variables.split(' ');
            pairs.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        }
    }

    #[test]
    fn a_timeout_of_zero_is_none_and_the_form_for_traces_wins_unless_it_is_empty() {
        for (variables, millis) in [
            ("", Some(10_000)),
            ("OTEL_EXPORTER_OTLP_TIMEOUT=0", None),
            ("OTEL_EXPORTER_OTLP_TIMEOUT=5 OTEL_EXPORTER_OTLP_TRACES_TIMEOUT=7", Some(7)),
            ("OTEL_EXPORTER_OTLP_TIMEOUT=5 OTEL_EXPORTER_OTLP_TRACES_TIMEOUT=", Some(5)),
        ] {
            let options = Options::read(&environment(variables));
            assert_eq!(options.timeout, millis.map(Duration::from_millis), "{variables}");
            assert!(options.warnings.is_empty());
        }
    }

    #[test]
    fn a_value_that_makes_no_sense_is_ignored_with_a_warning() {
        for variable in [
            "OTEL_EXPORTER_OTLP_TIMEOUT=-1",
            "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION=zip",
            "OTEL_EXPORTER_OTLP_PROTOCOL=pigeon",
            "OTEL_EXPORTER_OTLP_HEADERS=sesame",
            "OTEL_TRACES_EXPORTER=otpl",
            "OTEL_SDK_DISABLED=1",
        ] {
            let environment = environment(variable);
            let mut options = Options::read(&environment);
            let [warning] = &std::mem::take(&mut options.warnings)[..] else {
                panic!("{variable}")
            };
            assert!(warning.contains(variable.split('=').next().unwrap()), "{warning}");
            assert!(!warning.contains("sesame") && !is_off(&environment));
            assert!(check_protocol(&environment).is_ok() && options == Options::read(&|_| None));
        }
    }

    #[test]
    fn lists_are_percent_decoded() {
        let environment = environment(
            "OTEL_EXPORTER_OTLP_HEADERS=a=Basic%20x==,b=2, OTEL_RESOURCE_ATTRIBUTES=service.name=a%2Cb",
        );
        let headers = Options::read(&environment).headers;
        assert_eq!([&headers["a"], &headers["b"]], ["Basic x==", "2"]);
        assert_eq!(service_name(&environment), "a,b");
    }
}
