//! Error handlers, and the way of an error to one.

use rankwire_runtime::Site;

use super::{codes, end_process};
use crate::communicator::{Comm, Communicator};
use crate::constants::*;
use crate::handle::{Kind, Object, Ref, create, kind};
use crate::{Caller, Error, Handle, Result, site};

pub type Errhandler = Ref<Handler>;
pub type UserHandler = Box<dyn Fn(Handle<Communicator>, i32) + Send + Sync>;

pub enum Handler {
    Fatal,
    Return,
    User(UserHandler),
}

impl Kind for Handler {
    kind!(Handler, "error handler", Errhandler, ERRHANDLER_NULL, ERR_ARG);

    fn predefined(number: u32) -> Option<&'static Object<Self>> {
        static ALL: [Object<Handler>; 3] = [
            Object::predefined(ERRORS_ARE_FATAL, Handler::Fatal),
            Object::predefined(ERRORS_ABORT, Handler::Fatal),
            Object::predefined(ERRORS_RETURN, Handler::Return),
        ];
        ALL.get(number.wrapping_sub(ERRORS_ARE_FATAL) as usize)
    }
}

/// Whose handler gets an error that concerns no communicator. MPI 4 names `MPI_COMM_SELF`, and earlier versions
/// the world. A program has set the handler of the one that it expects.
fn default_comm() -> Option<Comm> {
    let [alone, world] =
        [COMM_SELF, COMM_WORLD].map(|number| Handle::<Communicator>::new(number).get().ok());
    alone.filter(|alone| !matches!(**alone.errhandler.lock(), Handler::Fatal)).or(world)
}

/// Gives an error to its handler, and returns its code if the handler returns.
#[cold]
#[inline(never)]
pub(crate) fn raise(caller: Caller, comm: Handle<Communicator>, error: Error) -> i32 {
    let comm = error.comm().cloned().or_else(|| comm.get().ok()).or_else(default_comm);
    let Some(comm) =
        comm.filter(|_| !matches!(error.cause(), Some(rankwire::Error::Aborted { .. })))
    else {
        end_process(caller, &error)
    };
    codes::remember(caller, &error);
    let handler = comm.errhandler.lock().clone();
    match &*handler {
        Handler::Fatal => end_process(caller, &error),
        Handler::Return => {}
        Handler::User(function) => function(comm.handle(), error.code()),
    }
    error.code()
}

/// An error's message with its call and its source lines.
pub(super) fn describe(Caller { name, site }: Caller, message: &str) -> String {
    Site::set_locator(&site::LOCATOR);
    let (message, place) = (site::resolve_markers(message), site.to_string());
    // The runtime's own errors name the operation and its line.
    let is_named = [format!(" at {place}: "), format!(" at {place})"), format!(" at {place},")]
        .iter()
        .any(|it| message.contains(it));
    if is_named && message.contains(name) {
        message
    } else if is_named {
        format!("{name}: {message}")
    } else {
        format!("{name} at {place}: {message}")
    }
}

pub fn comm_create_errhandler(function: UserHandler) -> Result<Handle<Handler>> {
    create(Handler::User(function))
}

pub fn comm_set_errhandler(comm: &Comm, handler: &Errhandler) -> Result<()> {
    let earlier = std::mem::replace(&mut *comm.errhandler.lock(), handler.clone());
    drop(earlier);
    Ok(())
}

pub fn comm_get_errhandler(comm: &Comm) -> Result<Handle<Handler>> {
    Ok(comm.errhandler.lock().hold())
}

pub fn comm_call_errhandler(caller: Caller, comm: &Comm, code: i32) -> Result<()> {
    let text = codes::general_text(code).unwrap_or_default();
    raise(
        caller,
        comm.handle(),
        Error::new(code, format_args!("the program has raised the error {}", text.escape_ascii())),
    );
    Ok(())
}

/// `MPI_Comm_get_errhandler` may give a predefined one, so that may be freed too.
pub fn errhandler_free(handler: &mut Handle<Handler>) -> Result<()> {
    handler.free(|_| Ok(()))
}
