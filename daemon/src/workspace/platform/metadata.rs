//! The owner, mode, extended attributes, ACL and flags of a file on Unix.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr, getxattr};
use rustix::io::Errno;

/// Linux's limit on an attribute's value and on the list of names. A larger one is an error.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// Extended attribute values by name. On Linux they include the ACL and the security label.
type ExtendedAttributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// Gives `target` all metadata of `source` except its timestamps. Fails unless `target` can then
/// be renamed over `source` without loss.
pub fn copy_metadata(source: &File, target: &File) -> io::Result<()> {
    let metadata = source.metadata()?;
    if metadata.nlink() > 1 {
        return Err(io::Error::other("the file has other hard links"));
    }
    fchown(target, Some(metadata.uid()), Some(metadata.gid()))?;
    copy_xattrs(source, target)?;
    #[cfg(target_os = "macos")]
    copy_acl(source, target)?;
    // Last, because a change of owner clears the setuid and setgid bits.
    target.set_permissions(metadata.permissions())?;
    let copied = target.metadata()?;
    if (copied.uid(), copied.gid(), copied.mode())
        != (metadata.uid(), metadata.gid(), metadata.mode())
        || get_flags(target) != get_flags(source)
    {
        return Err(io::Error::other("the owner, mode or flags of the copy differ"));
    }
    Ok(())
}

/// Whether `directory` has a POSIX default ACL, which replaces the umask for its new entries.
pub fn has_default_acl(directory: &Path) -> bool {
    let mut value = vec![0_u8; MAX_XATTR_BYTES];
    getxattr(directory, "system.posix_acl_default", &mut value[..]).is_ok()
}

fn copy_xattrs(source: &File, target: &File) -> io::Result<()> {
    let expected = read_xattrs(source)?;
    let inherited = read_xattrs(target)?;
    for name in inherited.keys().filter(|name| !expected.contains_key(*name)) {
        fremovexattr(target, name.as_slice())?;
    }
    for (name, value) in &expected {
        if inherited.get(name) != Some(value) {
            fsetxattr(target, name.as_slice(), value, XattrFlags::empty())?;
        }
    }
    Ok(())
}

fn read_xattrs(file: &File) -> io::Result<ExtendedAttributes> {
    let mut buffer = vec![0_u8; MAX_XATTR_BYTES];
    let names = match flistxattr(file, &mut buffer[..]) {
        Ok(length) => buffer[..length].to_vec(),
        Err(Errno::NOTSUP) => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let mut xattrs = ExtendedAttributes::new();
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let length = fgetxattr(file, name, &mut buffer[..])?;
        xattrs.insert(name.to_vec(), buffer[..length].to_vec());
    }
    Ok(xattrs)
}

/// Copies the ACL, which macOS does not list among the extended attributes.
#[cfg(target_os = "macos")]
fn copy_acl(source: &File, target: &File) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let state = std::ptr::null_mut();
    // SAFETY: both descriptors are open while they are borrowed, and a null state is allowed.
    match unsafe {
        libc::fcopyfile(source.as_raw_fd(), target.as_raw_fd(), state, libc::COPYFILE_ACL)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Returns the flags that `chattr` sets, if the file system has them.
#[cfg(target_os = "linux")]
fn get_flags(file: &File) -> Option<u32> {
    Some(rustix::fs::ioctl_getflags(file).ok()?.bits())
}

/// Returns the flags that `chflags` sets.
#[cfg(not(target_os = "linux"))]
fn get_flags(file: &File) -> Option<u32> {
    Some(rustix::fs::fstat(file).ok()?.st_flags)
}
