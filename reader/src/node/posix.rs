//! POSIX locks on bytes of a file. The kernel drops them when their holder dies, and a forked child
//! doesn't inherit them. They don't keep threads apart.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hold {
    Alone,
    Shared,
    Released,
}

fn request(hold: Hold, bytes: Range<i64>) -> libc::flock {
    let kind = match hold {
        Hold::Alone => libc::F_WRLCK,
        Hold::Shared => libc::F_RDLCK,
        Hold::Released => libc::F_UNLCK,
    };
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    }
}

/// Tells whether the hold is allowed. Where the file system has no locks, it always is.
pub(crate) fn try_set(file: &File, hold: Hold, bytes: Range<i64>) -> bool {
    let result = fcntl(file, FcntlArg::F_SETLK(&request(hold, bytes)));
    !matches!(result, Err(Errno::EACCES | Errno::EAGAIN))
}

/// The bytes of another process's lock that covers this one, if there is any.
pub(crate) fn held_around(file: &File, byte: i64) -> Option<Range<i64>> {
    let mut found = request(Hold::Alone, byte..byte + 1);
    fcntl(file, FcntlArg::F_GETLK(&mut found)).ok()?;
    let is_free = found.l_type == request(Hold::Released, 0..0).l_type;
    (!is_free).then(|| found.l_start..found.l_start + found.l_len)
}
