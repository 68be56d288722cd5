//! Reads the rows of functions, and adds the forms that follow from each.

use crate::{Face, constant, handles, rows};

macro_rules! chapters {
    ($($name:ident),*) => {
        [$((stringify!($name), include_str!(concat!("../functions/", stringify!($name), ".txt")))),*]
    };
}

const CHAPTERS: [(&str, &str); 13] = chapters![
    point_to_point,
    request,
    datatype,
    collective,
    communicator,
    caching,
    topology,
    environment,
    info,
    processes,
    windows,
    files,
    tools
];

/// A function of MPI's C interface.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name in C.
    pub name: String,
    /// The part of the standard that defines it.
    pub chapter: &'static str,
    /// Whether the standard's header declares it.
    pub is_standard: bool,
    /// Whether it is the large-count twin of another.
    pub is_large: bool,
    /// The version of MPI that added it, or an empty text if that is 3.1 or earlier.
    pub(crate) since: &'static str,
    pub(crate) parameters: Vec<Parameter>,
    /// The kind of its result, unless that is an error code.
    pub(crate) result: Option<&'static str>,
    pub(crate) body: Body,
    /// The core's function.
    pub(crate) target: String,
    pub(crate) takes_caller: bool,
    pub(crate) takes_facts: bool,
}

/// What an entry point does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Body {
    /// It calls the core.
    Call,
    /// It waits for the future that the core gives.
    Blocking,
    /// It makes a request of that future.
    Nonblocking,
    /// It turns a handle into an integer, or back.
    Conversion,
    Missing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameter {
    pub name: &'static str,
    pub mode: Mode,
    pub kind: &'static str,
    pub length: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    In,
    Const,
    Out,
    Optional,
    Early,
    InOut,
    Unchanged,
}

impl Function {
    /// Whether it only fails.
    pub fn is_missing(&self) -> bool {
        self.body == Body::Missing
    }

    /// Whether a face exports it. Programs ask Open MPI's face whether it has the later functions, and
    /// do without them if not.
    pub fn is_in(&self, face: Face) -> bool {
        face == Face::Standard || !self.is_large && self.since <= "4.0"
    }
}

/// Every function, in the order of the standard's chapters.
pub fn functions() -> Vec<Function> {
    let chapter =
        |(name, text)| rows(text).flat_map(move |(heading, row)| forms(name, heading, row));
    CHAPTERS.into_iter().flat_map(chapter).chain(conversions()).collect()
}

pub(crate) fn callbacks() -> Vec<Function> {
    rows(include_str!("../callbacks.txt"))
        .flat_map(|(heading, row)| forms("", heading, row))
        .collect()
}

fn forms(chapter: &'static str, heading: &'static str, row: &'static str) -> Vec<Function> {
    let (name, rest) = row.split_once('(').expect("a row has parameters");
    let (parameters, words) = rest.rsplit_once(')').expect("they end");
    let words = Vec::from_iter(heading.split_whitespace().chain(words.split_whitespace()));
    let has = |word| words.contains(&word);
    let renamed = words.iter().find_map(|word| word.strip_prefix("as="));
    let function = Function {
        name: format!("{}_{name}", if has("extension") { "MPIX" } else { "MPI" }),
        chapter,
        is_standard: !has("legacy") && !has("extension"),
        is_large: false,
        since: words.iter().find(|word| word.contains('.')).copied().unwrap_or_default(),
        parameters: split(parameters).map(parameter).collect(),
        result: words.iter().skip_while(|&&word| word != "->").nth(1).copied(),
        body: if has("missing") { Body::Missing } else { Body::Call },
        target: format!("{chapter}::{}", renamed.unwrap_or(name).to_lowercase()),
        takes_caller: has("site") || has("collective"),
        takes_facts: has("facts"),
    };
    let mut forms = if has("collective") { collective(name, function) } else { vec![function] };
    if has("large") || has("large=missing") {
        let twin = |form: Function| Function {
            name: form.name + "_c",
            is_large: true,
            body: if has("large") { form.body } else { Body::Missing },
            ..form
        };
        forms.extend(forms.clone().into_iter().map(twin));
    }
    forms
}

/// The blocking, the nonblocking and the persistent form.
fn collective(name: &str, row: Function) -> Vec<Function> {
    let form = |name: String, body, more: &[&'static str]| {
        let more = more.iter().copied().map(parameter);
        let parameters = row.parameters.iter().copied().chain(more).collect();
        Function { name, body, parameters, ..row.clone() }
    };
    let request = "request: out Request";
    let persistent = form(format!("MPI_{name}_init"), Body::Missing, &["info: Info", request]);
    vec![
        form(format!("MPI_{name}"), Body::Blocking, &[]),
        form(format!("MPI_I{}", name.to_lowercase()), Body::Nonblocking, &[request]),
        Function { since: "4.0", ..persistent },
    ]
}

/// For each kind of handle, the functions that turn it into an integer and back.
fn conversions() -> Vec<Function> {
    let kinds = constant::distinct(handles(), |handle| handle.kind).into_iter();
    let of_kind = |kind: &'static str| {
        let forms = [
            ("c2f", "", kind, "Fint"),
            ("f2c", "", "Fint", kind),
            ("toint", "5.0", kind, "int"),
            ("fromint", "5.0", "int", kind),
        ];
        forms.map(|(suffix, since, from, to)| Function {
            name: format!("MPI_{}_{suffix}", kind.replace("Datatype", "Type")),
            chapter: "environment",
            is_standard: !since.is_empty(),
            is_large: false,
            since,
            parameters: vec![Parameter {
                name: "handle",
                mode: Mode::In,
                kind: from,
                length: None,
            }],
            result: Some(to),
            body: Body::Conversion,
            target: String::new(),
            takes_caller: false,
            takes_facts: false,
        })
    };
    kinds.flat_map(|handle| of_kind(handle.kind)).collect()
}

/// Splits at the commas that are outside brackets.
fn split(list: &'static str) -> impl Iterator<Item = &'static str> {
    let mut depth = 0;
    let is_separator = move |letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ',' && depth == 0
    };
    list.split(is_separator).map(str::trim).filter(|text| !text.is_empty())
}

fn parameter(text: &'static str) -> Parameter {
    let (name, rest) = text.split_once(": ").unwrap_or_else(|| panic!("no kind: {text}"));
    let modes = [
        ("const ", Mode::Const),
        ("out Status", Mode::Early),
        ("out F_status", Mode::Early),
        ("out ", Mode::Out),
        ("optional ", Mode::Optional),
        ("early ", Mode::Early),
        ("inout ", Mode::InOut),
        ("unchanged ", Mode::Unchanged),
    ];
    let (mode, rest) = match modes.into_iter().find(|(word, _)| rest.starts_with(word)) {
        Some((_, mode)) => (mode, rest.split_once(' ').expect("each word has a space").1),
        None => (Mode::In, rest),
    };
    let (kind, length) = match rest.split_once('[') {
        Some((kind, length)) => (kind, Some(length.trim_end_matches(']'))),
        None => (rest, None),
    };
    Parameter { name, mode, kind, length }
}
