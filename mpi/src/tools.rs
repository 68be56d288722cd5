//! The tool information interface, which has no variables, categories or events.

use crate::{Result, constants};

pub fn t_init_thread(required: i32) -> Result<i32> {
    Ok(required)
}

pub fn t_finalize() -> Result<()> {
    Ok(())
}

/// How many there are of each.
pub fn none() -> Result<i32> {
    Ok(0)
}

/// Libraries look for the variables that they know, and expect this code with no call of an error handler.
pub fn no_such_name() -> i32 {
    constants::T_ERR_INVALID_NAME
}
