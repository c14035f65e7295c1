use std::time::Duration;

/// Hears of the requests that a download makes. It is called on any thread, and must not block.
pub trait Observer: Send + Sync {
    /// A request was answered, or failed, after this long. The body may still be on its way.
    fn requested(&self, latency: Duration);

    /// A request failed, and is made again.
    fn retried(&self);

    /// More has arrived of a file whose body can't be read until it is whole.
    fn progressed(&self) {}
}

/// Hears nothing.
impl Observer for () {
    fn requested(&self, _: Duration) {}

    fn retried(&self) {}
}
