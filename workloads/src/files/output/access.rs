//! Gives a new file exactly the access that the old one had.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use xattr::{FileExt, XAttrs};

/// These attributes certify the old contents. Writing to the old file would drop them too.
const OF_CONTENTS: [&str; 3] = ["security.capability", "security.ima", "security.evm"];

/// Extended attributes by name. An ACL is one of them.
type Attributes = BTreeMap<OsString, Vec<u8>>;

/// Copies the group, attributes, permissions and owner of the file at `path`, whose status is `old`.
///
/// `new` must be private to begin with. In this order of steps, it is never open to more people than
/// the old file, even if a step fails.
pub fn inherit(new: &File, path: &Path, old: &Metadata) -> io::Result<()> {
    let own = new.metadata()?;
    if own.gid() != old.gid() {
        fchown(new, None, Some(old.gid()))?;
    }

    let wanted = attributes(xattr::list_deref(path), |name| xattr::get_deref(path, name))?;
    let present = attributes(new.list_xattr(), |name| new.get_xattr(name))?;
    // A new file inherits its folder's default ACL, which the old file may not have.
    for name in present.keys().filter(|name| !wanted.contains_key(*name)) {
        new.remove_xattr(name)?;
    }
    for (name, value) in wanted.iter().filter(|&(name, value)| present.get(name) != Some(value)) {
        new.set_xattr(name, value)?;
    }

    // An ACL has set the mode already, and on NFS a change of mode would rewrite the ACL.
    if new.metadata()?.mode() & 0o777 != old.mode() & 0o777 {
        new.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    if own.uid() != old.uid() {
        fchown(new, Some(old.uid()), None)?;
    }
    Ok(())
}

/// Reads the attributes with these `names`. A file system that does not support attributes has none.
fn attributes(
    names: io::Result<XAttrs>,
    get: impl Fn(&OsStr) -> io::Result<Option<Vec<u8>>>,
) -> io::Result<Attributes> {
    let names = match names {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            return Ok(Attributes::new());
        }
        names => names?,
    };
    let kept = names.filter(|name| !OF_CONTENTS.iter().any(|dropped| name == dropped));
    kept.filter_map(|name| Some(get(&name).transpose()?.map(|value| (name, value)))).collect()
}
