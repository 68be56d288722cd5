//! Writes a function's entry point: it reads the arguments, calls the core, and stores the results.

use crate::Function;
use crate::function::{Body, Mode, Parameter};
use crate::kind::{Scalar, scalar};

/// The steps of one entry point, as Rust statements and expressions.
#[derive(Default)]
struct Steps {
    reads: String,
    arguments: Vec<String>,
    /// They are taken whether or not the call fails.
    write_backs: String,
    results: Vec<String>,
    writes: String,
}

pub(crate) fn entry(function: &Function) -> String {
    let Function { name, is_large, .. } = function;
    let raw = function.parameters.iter().flat_map(|parameter| parameter.raw(*is_large));
    let parameters = String::from_iter(raw.map(|raw| format!("{}: {}, ", raw.name, raw.rust)));
    let result = scalar(function.result.unwrap_or("int"), false).rust;
    format!(
        "export!({name}, P{name}, entry_{name});\n\
         unsafe extern \"C-unwind\" fn entry_{name}({parameters}site: f64) -> {result} {{ unsafe {{\n\
         {}\n}} }}\n",
        body(function)
    )
}

fn body(function: &Function) -> String {
    let Function { name, parameters, target, .. } = function;
    // One rank may call a collective while another calls its large-count twin.
    let name = name.strip_suffix("_c").filter(|_| !function.is_missing()).unwrap_or(name);
    let is_comm = |it: &&Parameter| it.is_read_only() && it.kind.trim_end_matches('?') == "Comm";
    let comm =
        parameters.iter().find(is_comm).map_or("0".into(), |it| format!("handle_in({})", it.name));
    let enter =
        |work: &str| format!("enter::<This>(\"{name}\", site, {comm}, |caller| {{\n{work}}})");
    match (function.body, parameters.first().map(|first| first.kind)) {
        (Body::Missing, _) => return enter("Err(missing())"),
        (Body::Conversion, Some("int" | "Fint")) => return "handle_out(handle as u32)".into(),
        (Body::Conversion, _) => return "handle_in(handle) as c_int".into(),
        _ => {}
    }
    let Steps { reads, arguments, write_backs, results, writes } = steps(function);
    let call = format!("{target}({})", arguments.join(", "));
    let call = match function.body {
        Body::Blocking => format!("request::block_on(|| {call})"),
        Body::Nonblocking => format!("{call}.and_then(|work| request::launch(&comm, work))"),
        _ => call,
    };
    let hears = |it: &Parameter| it.kind == "Status" && it.mode == Mode::Early;
    let hears_of_peers = function.body == Body::Blocking || parameters.iter().any(hears);
    let write_backs = write_backs + if hears_of_peers { "request::tend_freed();\n" } else { "" };
    match function.result {
        Some(kind) => format!("{reads}{}", scalar(kind, false).write.replace('$', &call)),
        None => enter(&format!(
            "{reads}let outcome = {call};\n{write_backs}let ({}) = outcome?;\n{writes}Ok(())",
            results.join(", ")
        )),
    }
}

fn steps(function: &Function) -> Steps {
    let mut steps = Steps::default();
    steps.arguments.extend(function.takes_caller.then(|| "caller".into()));
    steps.arguments.extend(function.takes_facts.then(|| "&This::FACTS".into()));
    // The length of an array may depend on any parameter that is not one.
    let mut arrays = String::new();
    for parameter in function.parameters.iter().filter(|it| !it.kind.starts_with('`')) {
        let is_length = function.parameters.iter().any(|it| it.length == Some(parameter.name));
        let (read, argument) = add(&mut steps, parameter, function.is_large);
        *(if parameter.length.is_some() { &mut arrays } else { &mut steps.reads }) += &read;
        steps.arguments.extend(argument.filter(|_| !is_length));
    }
    steps.reads += &arrays;
    steps
}

/// Adds what follows the call. Returns what reads the parameter, and the argument for the core.
fn add(steps: &mut Steps, parameter: &Parameter, large: bool) -> (String, Option<String>) {
    let name = parameter.name;
    if parameter.is_read_only() {
        let is_lent = parameter.is_object() || parameter.length.is_some();
        let lend = if is_lent { "&" } else { "" };
        return (
            format!("let {name} = {};\n", input(parameter, large)),
            Some(format!("{lend}{name}")),
        );
    }
    let (place, store) = output(parameter, large);
    let place = format!("let {name}_place = {place};\n");
    let store_some = format!("if let Some({name}) = {name} {{ {store} }}\n");
    let first = match (parameter.mode, parameter.length) {
        (Mode::Unchanged, _) => {
            let value = input(&Parameter { mode: Mode::InOut, ..*parameter }, large);
            return (place, Some(value));
        }
        (Mode::InOut, _) => {
            steps.write_backs += &store;
            input(parameter, large)
        }
        (Mode::Early, Some(_)) => {
            steps.write_backs += &store;
            "List::new()".into()
        }
        (Mode::Early, None) => {
            steps.write_backs += &store_some;
            "None".into()
        }
        (mode, _) => {
            steps.writes += if mode == Mode::Optional { &store_some } else { &store };
            steps.results.push(name.into());
            if let "Comm" | "Datatype" = parameter.kind
                && parameter.length.is_none()
            {
                let null = format!("handle_out(constants::{}_NULL)", parameter.kind.to_uppercase());
                steps.write_backs +=
                    &format!("if outcome.is_err() {{ {name}_place.put({null}); }}\n");
            }
            return (place, None);
        }
    };
    (format!("{place}let mut {name} = {first};\n"), Some(format!("&mut {name}")))
}

/// A parameter's length as a `usize`. A negative one is an error of the class that the standard has for it.
fn length(parameter: &Parameter) -> Option<String> {
    let length = parameter.length?.trim_start_matches('+');
    let class = match length {
        "count" => "ERR_COUNT",
        "ndims" => "ERR_DIMS",
        _ => "ERR_ARG",
    };
    Some(format!("length_of({length}, constants::{class}, \"{}\")?", parameter.name))
}

/// An expression for the value that a parameter passes in.
fn input(parameter: &Parameter, large: bool) -> String {
    let Parameter { name, kind, .. } = *parameter;
    let one =
        |suffix: &str, kind| scalar(kind, large).read.replace('$', &format!("{name}{suffix}"));
    let many = |suffix: &str, kind, len: &str, look_up: &str| {
        let read = scalar(kind, large).read.replace('$', "it");
        format!("array({name}{suffix}, {len}, \"{name}{suffix}\", |it| Ok({read}{look_up}))?")
    };
    let look_up = if parameter.is_object() { ".get()?" } else { "" };
    match (kind, length(parameter)) {
        ("buffer", _) => format!(
            "Triple::new({}, {}, {})",
            one("buf", "address"),
            one("count", "count"),
            one("type", "Datatype")
        ),
        ("blocks" | "typed_blocks" | "far_blocks", Some(len)) => {
            let types = match kind {
                "blocks" => format!("Types::One({})", one("type", "Datatype")),
                _ => format!("Types::Each({})", many("types", "Datatype", "len", "")),
            };
            format!(
                "{{ let address = {}; let len = if address.is_in_place() {{ 0 }} else {{ {len} }};\n\
                 Blocks::new(address, {}, {}, {types}) }}",
                one("buf", "address"),
                many("counts", "count", "len", ""),
                many("displs", if kind == "far_blocks" { "Aint" } else { "displ" }, "len", ""),
            )
        }
        ("string", _) => format!("text({name}, \"{name}\")?"),
        ("Status" | "F_status", _) => format!("status::read::<This>({name})?"),
        ("weight", Some(len)) => {
            format!(
                "if {name}.addr() == UNWEIGHTED {{ None }} else {{ Some({}) }}",
                many("", kind, &len, "")
            )
        }
        (_, Some(len)) => many("", kind, &len, look_up),
        _ if parameter.mode == Mode::InOut => {
            scalar(kind, large).read.replace('$', &format!("{name}_place.get()"))
        }
        _ => one("", kind) + look_up,
    }
}

/// An expression for the checked place of a result, and the statement that stores the result there.
fn output(parameter: &Parameter, large: bool) -> (String, String) {
    let Parameter { name, kind, .. } = *parameter;
    let put = |value: &str| format!("{name}_place.put({value});\n");
    let write = |value| {
        let Scalar { write, .. } = scalar(kind, large);
        write.replace('$', value)
    };
    match (kind, length(parameter)) {
        ("Status" | "F_status", None) => {
            (format!("status::Places::<This>::new({name}, 1)"), put(&format!("[{name}]")))
        }
        ("Status", Some(len)) => (format!("status::Places::<This>::new({name}, {len})"), put(name)),
        ("string", Some(len)) => (
            format!("Places::new({name}, {len}, \"{name}\")?"),
            format!("{name}_place.put_text(&{name});\n"),
        ),
        ("text", Some(len)) => (
            format!(
                "(Places::new({name}, {len}, \"{name}\")?, Place::new({name}len, \"{name}len\")?)"
            ),
            format!("{name}_place.1.put({name}_place.0.put_text(&{name}));\n"),
        ),
        (_, Some(len)) => {
            let len = match kind {
                "weight" => format!(
                    "if {name}.is_null() || {name}.addr() == UNWEIGHTED || {name}.addr() == WEIGHTS_EMPTY {{ 0 }} else {{ {len} }}"
                ),
                _ => len,
            };
            let values = format!("{name}.into_iter().map(|it| {})", write("it"));
            (format!("Places::new({name}, {len}, \"{name}\")?"), put(&values))
        }
        _ => (format!("Place::new({name}, \"{name}\")?"), put(&write(name))),
    }
}
