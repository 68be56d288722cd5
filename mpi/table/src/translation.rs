//! Writes the core's constants, and what translates a face's to them.

use crate::constant::distinct;
use crate::kind::TRANSLATED;
use crate::{Constant, Face, constants, handles};

/// A name that Rust accepts, such as `TWO_INT` for `2INT`.
fn identifier(constant: &Constant) -> String {
    constant.name.strip_prefix('2').map_or(constant.name.into(), |rest| format!("TWO_{rest}"))
}

pub(crate) fn core_constants() -> String {
    let mut source = String::new();
    for constant in constants().iter().filter(|constant| constant.detail.is_empty()) {
        source += &format!("pub const {}: i32 = {};\n", identifier(constant), constant.value);
    }
    for handle in handles() {
        source += &format!("pub const {}: u32 = {:#x};\n", identifier(&handle), handle.value);
    }
    let errors = constants().into_iter().filter(|constant| constant.kind == "error").collect();
    for (function, all) in [("handle_name", handles()), ("error_name", errors)] {
        source += &format!("pub fn {function}(value: u32) -> Option<&'static str> {{\n");
        source += "Some(match value {\n";
        for Constant { name, value, .. } in distinct(all, |constant| constant.value) {
            source += &format!("{value} => \"MPI_{name}\",\n");
        }
        source += "_ => return None })}\n";
    }
    source
}

pub(crate) fn face(face: Face) -> String {
    let mut source = String::from_iter(TRANSLATED.map(|kind| integers(face, kind)));
    for constant in constants() {
        let rust = if constant.kind == "pointer" { "usize" } else { "i32" };
        if let Some(value) = constant.value_in(face).filter(|value| *value >= 0 || rust == "i32") {
            source += &format!("const {}: {rust} = {value};\n", identifier(&constant));
        }
    }
    if face == Face::OpenMpi { source + &objects() } else { source }
}

/// The functions that translate integers of one kind to the standard's values and back.
fn integers(face: Face, kind: &str) -> String {
    let all = Vec::from_iter(constants().into_iter().filter(|constant| constant.kind == kind));
    let (mut inward, mut outward) = (String::new(), String::new());
    for constant in &all {
        let value = constant.value;
        match constant.value_in(face) {
            Some(theirs) if theirs == value => continue,
            Some(theirs) => {
                inward += &format!("{theirs} => {value}, ");
                outward += &format!("{value} => {theirs}, ");
            }
            None if kind == "error" => outward += &format!("{value} => constants::ERR_OTHER, "),
            None => {}
        }
        // A number that means nothing to the face must not pass for a constant.
        if all.iter().all(|other| other.value_in(face) != Some(value)) {
            inward += &format!("{value} => i32::MIN, ");
        }
    }
    let function = |name, arms| {
        format!(
            "#[inline] fn {kind}_{name}(value: i32) -> i32 {{ match value {{ {arms} _ => value }} }}\n"
        )
    };
    function("in", inward) + &function("out", outward)
}

/// Open MPI's predefined objects, each of which holds the core's handle, and the way from that to them.
fn objects() -> String {
    let exported = handles().into_iter().filter(|handle| handle.in_open_mpi.is_some());
    let last = handles().iter().map(|handle| handle.value).max().unwrap_or(0);
    let (mut objects, mut arms) = (String::new(), String::new());
    for handle in distinct(exported.collect(), |handle| handle.value) {
        let (name, size) = (handle.in_open_mpi.expect("it is exported"), handle.detail);
        objects += &format!(
            "#[unsafe(no_mangle)] static mut {name}: Object<{{ {size} / 4 }}> = Object::new({});\n",
            handle.value
        );
        arms += &format!("{} => (&raw const {name}).expose_provenance(),\n", handle.value);
    }
    format!(
        "{objects}const LAST_PREDEFINED: u32 = {last};\n#[inline(always)] pub fn object_of(handle: u32) -> Option<usize> {{\n\
         if handle > LAST_PREDEFINED {{ return None; }}\n\
         Some(match handle {{ {arms} _ => return None }}) }}\n"
    )
}
