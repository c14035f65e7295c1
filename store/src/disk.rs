//! What a file's own file system is good at. Outside Linux, nothing is assumed of it.

use std::fs::File;

/// Whether a file is on a disk of this machine, or in its memory, so that many threads can read it
/// at different offsets. On a network or FUSE mount, each jump may cost a request.
pub fn is_on_local_disk(file: &File) -> bool {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::statfs::{BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};
        let others = [BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC];
        if fstatfs(file).is_ok_and(|found| others.contains(&found.filesystem_type())) {
            return true;
        }
    }
    suits_direct_io(file)
}

/// Whether a file is on ext4 or XFS. Others may refuse direct I/O, ignore it, or be slower with it.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn suits_direct_io(file: &File) -> bool {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::statfs::{EXT4_SUPER_MAGIC, FsType, fstatfs};
        // nix lacks this one for musl.
        const XFS_SUPER_MAGIC: FsType = FsType(0x5846_5342);
        fstatfs(file).is_ok_and(|found| {
            [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC].contains(&found.filesystem_type())
        })
    }
    #[cfg(not(target_os = "linux"))]
    false
}
