//! Error codes, their classes and their texts.
//!
//! The library's own codes are their classes, since many programs compare them directly. What went wrong in
//! detail is kept for each thread's last error, and `MPI_Error_string` adds it.

use std::cell::RefCell;

use parking_lot::Mutex;

use super::describe;
use crate::constants::*;
use crate::{Caller, Error, Result};

/// The class and the text of each code that the program has added, from the first after the predefined ones.
static ADDED: Mutex<Vec<(i32, Vec<u8>)>> = Mutex::new(Vec::new());

thread_local! {
    static LAST: RefCell<Option<(i32, Caller, String)>> = const { RefCell::new(None) };
}

pub(super) fn remember(caller: Caller, error: &Error) {
    // A program may make calls while its thread is ending.
    let _ =
        LAST.try_with(|last| last.replace(Some((error.code(), caller, error.message().into()))));
}

fn index(code: i32) -> usize {
    code.wrapping_sub(ERR_LASTCODE + 1) as usize
}

fn unknown(code: i32) -> Error {
    error!(ERR_ARG, "there is no error code {code}")
}

pub(super) fn general_text(code: i32) -> Option<Vec<u8>> {
    error_name(code as u32)
        .map(Vec::from)
        .or_else(|| ADDED.lock().get(index(code)).map(|(_, text)| text.clone()))
}

pub(crate) fn last_error_code() -> i32 {
    ERR_LASTCODE + ADDED.lock().len() as i32
}

pub fn error_class(code: i32) -> Result<i32> {
    let added = || ADDED.lock().get(index(code)).map(|&(class, _)| class);
    error_name(code as u32).map(|_| code).or_else(added).ok_or_else(|| unknown(code))
}

pub fn error_string(code: i32) -> Result<Vec<u8>> {
    let mut text = general_text(code).ok_or_else(|| unknown(code))?;
    let last = LAST.try_with(|last| last.borrow().clone()).ok().flatten();
    if let Some((_, caller, message)) =
        last.filter(|&(last, ..)| last == code && code < ERR_LASTCODE)
    {
        text.extend(format!(": {}", describe(caller, &message)).bytes());
    }
    Ok(text)
}

fn add(class: Option<i32>) -> i32 {
    let mut added = ADDED.lock();
    let code = ERR_LASTCODE + 1 + added.len() as i32;
    added.push((class.unwrap_or(code), Vec::new()));
    code
}

pub fn add_error_class() -> Result<i32> {
    Ok(add(None))
}

pub fn add_error_code(class: i32) -> Result<i32> {
    ensure!(error_class(class)? == class, ERR_ARG, "{class} is an error code, not a class");
    Ok(add(Some(class)))
}

pub fn add_error_string(code: i32, text: &[u8]) -> Result<()> {
    let mut added = ADDED.lock();
    added
        .get_mut(index(code))
        .ok_or_else(|| error!(ERR_ARG, "the program has not added the error code {code}"))?
        .1 = text.into();
    Ok(())
}
