//! Where the program has made a call.
//!
//! A call knows only its return address. Finding the source line means reading debug information, so
//! it is left until a report needs it. What a rank tells its peers is a *marker* such as
//! `{solver+0x11a9@5c0f1e2d}`: an object, an offset in it, and the start of its build id. A rank
//! that has loaded the same object turns the marker into a line when it prints an error.

use std::collections::BTreeMap;
use std::path::Path;

use findshlibs::{Avma, Segment, SharedLibrary, TargetSharedLibrary};
use parking_lot::Mutex;
use rankwire_runtime::{Call, Locator, Site};

/// A call of an MPI function.
#[derive(Clone, Copy)]
pub struct Caller {
    pub(crate) name: &'static str,
    pub(crate) site: Site,
}

impl Caller {
    /// The collective that this call makes.
    #[inline(always)]
    pub(crate) fn collective(self) -> Call {
        Call { site: self.site, ..Call::new(self.name) }
    }

    /// The same for a call whose members must all give these numbers.
    pub(crate) fn collective_on(self, numbers: impl IntoIterator<Item = u64>) -> Call {
        Call { key: Some(rankwire::untyped::digest(numbers)), ..self.collective() }
    }
}

pub(crate) static LOCATOR: Locator = Locator { marker, line };

/// A loaded executable or library.
struct Loaded {
    name: String,
    id: String,
    bias: usize,
}

/// The first loaded object that is wanted.
fn find(is_wanted: impl Fn(&TargetSharedLibrary, &Loaded) -> bool) -> Option<Loaded> {
    let mut found = None;
    TargetSharedLibrary::each(|object| {
        let name = Path::new(object.name()).file_name().unwrap_or_default().to_string_lossy();
        let loaded = Loaded {
            name: name.replace(['{', '}', '\n', ':'], "_"),
            id: object.id().map(|id| id.to_string().chars().take(8).collect()).unwrap_or_default(),
            bias: object.virtual_memory_bias().0,
        };
        if found.is_none() && is_wanted(object, &loaded) {
            found = Some(loaded);
        }
    });
    found
}

fn containing(address: usize) -> Option<Loaded> {
    find(|object, _| {
        object.segments().any(|part| part.is_load() && part.contains_avma(object, Avma(address)))
    })
}

fn marker(address: usize) -> String {
    static KNOWN: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());
    remembered(&KNOWN, address, || match containing(address) {
        Some(Loaded { name, id, bias }) => format!("{{{name}+{:#x}@{id}}}", address - bias),
        None => "an unknown place".into(),
    })
}

fn line(address: usize) -> String {
    static KNOWN: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());
    remembered(&KNOWN, address, || describe(address).place)
}

fn remembered(
    known: &Mutex<BTreeMap<usize, String>>,
    address: usize,
    make: impl FnOnce() -> String,
) -> String {
    let text = known.lock().get(&address).cloned();
    text.unwrap_or_else(|| {
        let text = make();
        known.lock().insert(address, text.clone());
        text
    })
}

pub(crate) struct Description {
    /// `solver.c:12`, or without debug information `solver+0x11a9`.
    pub place: String,
    pub function: Option<String>,
}

/// Describes the instruction before a return address.
pub(crate) fn describe(address: usize) -> Description {
    let (mut place, mut function) = (None, None);
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        if place.is_none() {
            let file = symbol.filename().zip(symbol.lineno());
            place = file.map(|(file, line)| format!("{}:{line}", shorten(file).display()));
            function = symbol.name().map(|name| name.to_string());
        }
    });
    let offset = || containing(address).map(|it| format!("{}+{:#x}", it.name, address - it.bias));
    Description { place: place.or_else(offset).unwrap_or("an unknown place".into()), function }
}

fn shorten(file: &Path) -> &Path {
    std::env::current_dir().ok().and_then(|here| file.strip_prefix(here).ok()).unwrap_or(file)
}

/// Replaces the markers in a message by source lines, where that can be done.
pub(crate) fn resolve_markers(message: &str) -> String {
    let resolve = |marker: &str| {
        let (place, id) = marker.rsplit_once('@')?;
        let (name, offset) = place.rsplit_once("+0x")?;
        let offset = usize::from_str_radix(offset, 16).ok()?;
        let object = find(|_, it| it.id == id && (!id.is_empty() || it.name == name));
        Some(object.map_or(place.into(), |object| line(object.bias + offset)))
    };
    let mut pieces = message.split('{');
    let mut resolved = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let found = piece.split_once('}').and_then(|(marker, rest)| Some(resolve(marker)? + rest));
        resolved += &found.unwrap_or_else(|| format!("{{{piece}"));
    }
    resolved
}
