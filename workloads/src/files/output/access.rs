//! Gives a new file exactly the access that the old one had.

use std::collections::BTreeMap;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr, getxattr, listxattr};
use rustix::io::Errno;

/// Linux's limit on a list of attributes, and on one value.
const LONGEST: usize = 64 << 10;

/// These vouch for the old contents, and writing to a file drops them too.
const OF_CONTENTS: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

/// Extended attributes by name. An ACL is one of them.
type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// Copies the group, attributes, permissions and owner of the file at `path`, whose status is `old`.
///
/// `new` must be private to begin with. In this order of steps, it is never open to more people than
/// the old file, even if a step fails.
pub fn inherit(new: &File, path: &Path, old: &Metadata) -> io::Result<()> {
    let own = new.metadata()?;
    if own.gid() != old.gid() {
        fchown(new, None, Some(old.gid()))?;
    }

    let wanted =
        attributes(|list| listxattr(path, list), |name, value| getxattr(path, name, value))?;
    let present =
        attributes(|list| flistxattr(new, list), |name, value| fgetxattr(new, name, value))?;
    // A new file is born with its folder's default ACL.
    for name in present.keys().filter(|name| !wanted.contains_key(*name)) {
        fremovexattr(new, &name[..])?;
    }
    for (name, value) in wanted.iter().filter(|&(name, value)| present.get(name) != Some(value)) {
        fsetxattr(new, &name[..], value, XattrFlags::empty())?;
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

fn attributes(
    list: impl Fn(&mut [u8]) -> Result<usize, Errno>,
    get: impl Fn(&[u8], &mut [u8]) -> Result<usize, Errno>,
) -> io::Result<Attributes> {
    let (mut names, mut value) = (vec![0; LONGEST], vec![0; LONGEST]);
    let len = match list(&mut names) {
        Err(Errno::OPNOTSUPP) => 0,
        listed => listed?,
    };
    let names = names[..len].split(|&byte| byte == 0);
    let kept = names.filter(|name| !name.is_empty() && !OF_CONTENTS.contains(name));
    kept.map(|name| Ok((name.to_vec(), get(name, &mut value).map(|len| value[..len].to_vec())?)))
        .collect()
}
