use super::Process;

/// A value that only the process which made it may use or drop. A forked child sees none, and leaks
/// its copy, since the threads and locks that belong to it stayed with the parent.
#[derive(Debug)]
pub struct ForkLocal<T> {
    value: Option<T>,
    process: Process,
}

impl<T> ForkLocal<T> {
    /// The calling process owns `value`.
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: Process::current() }
    }

    /// Whether this process descends from the owner by a fork.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// The value, unless it is inherited or has been taken.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| !self.is_inherited())
    }

    /// See [`Self::get`].
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_inherited() { None } else { self.value.as_mut() }
    }

    /// Takes the value out, unless it is inherited or has been taken.
    pub fn take(&mut self) -> Option<T> {
        if self.is_inherited() { None } else { self.value.take() }
    }
}

impl<T> Drop for ForkLocal<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn only_the_owner_uses_and_drops_the_value() {
        let count = Rc::new(());
        let mut inherited = ForkLocal::new(count.clone());
        inherited.process = Process(u64::MAX);
        assert!(inherited.get().is_none() && inherited.take().is_none());
        drop(inherited);
        assert_eq!(Rc::strong_count(&count), 2);

        let own = ForkLocal::new(count.clone());
        assert!(own.get().is_some());
        drop(own);
        assert_eq!(Rc::strong_count(&count), 2);
    }
}
