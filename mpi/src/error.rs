//! An error on its way to an error handler.

use crate::communicator::Comm;
use crate::constants;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an [`Error`] of a class, such as `ERR_RANK`.
macro_rules! error {
    ($class:ident, $($message:tt)*) => {
        $crate::Error::new($crate::constants::$class, format_args!($($message)*))
    };
}

/// Returns an error unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            return Err(error!($($error)*));
        }
    };
}

pub struct Error(Box<Details>);

struct Details {
    code: i32,
    message: String,
    /// Whose handler gets it, if that is not the communicator among the call's arguments.
    comm: Option<Comm>,
    cause: Option<rankwire::Error>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(code: i32, message: std::fmt::Arguments) -> Self {
        Self(Box::new(Details { code, message: message.to_string(), comm: None, cause: None }))
    }

    /// Fails with the code that a callback of the program's has returned, unless that is success.
    pub(crate) fn from_callback(code: i32, callback: &str) -> Result<()> {
        match code {
            constants::SUCCESS => Ok(()),
            _ => Err(Self::new(code, format_args!("the program's {callback} function has failed"))),
        }
    }

    #[cold]
    pub(crate) fn on(mut self, comm: Option<&Comm>) -> Self {
        self.0.comm = self.0.comm.take().or(comm.cloned());
        self
    }

    /// The same error under another code.
    pub(crate) fn with_code(mut self, code: i32) -> Self {
        self.0.code = code;
        self
    }

    pub(crate) fn code(&self) -> i32 {
        self.0.code
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn comm(&self) -> Option<&Comm> {
        self.0.comm.as_ref()
    }

    /// The runtime's error, if it comes from one.
    pub(crate) fn cause(&self) -> Option<&rankwire::Error> {
        self.0.cause.as_ref()
    }
}

impl From<rankwire::Error> for Error {
    #[cold]
    fn from(cause: rankwire::Error) -> Self {
        use rankwire::Error::*;
        let code = match cause {
            Lost { .. } | LeftOut { .. } => constants::ERR_PROC_FAILED,
            // A rank that gives up after a death is a consequence of that.
            Finished { .. } if crate::environment::has_deaths() => constants::ERR_PROC_FAILED,
            Revoked { .. } => constants::ERR_REVOKED,
            Aborted { .. } => constants::ERR_PROC_ABORTED,
            Mismatch { .. } => constants::ERR_NOT_SAME,
            Limit { .. } => constants::ERR_NO_MEM,
            _ => constants::ERR_OTHER,
        };
        // A report uses the words of the program.
        let message = match cause {
            Finished { .. } => cause
                .to_string()
                .replace("finished or dropped", "dropped")
                .replace("dropped the", "called MPI_Finalize or freed the"),
            _ => cause.to_string(),
        };
        Self(Box::new(Details { code, message, comm: None, cause: Some(cause) }))
    }
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.message())
    }
}

/// Checks that a count is not negative.
#[inline(always)]
pub(crate) fn count(count: i64) -> Result<usize> {
    usize::try_from(count).map_err(|_| error!(ERR_COUNT, "the count {count} is negative"))
}
