//! Keeping the way clear for kernels that wait for each other, and so must be resident together.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{Event, Gpu, Stream};
use crate::error::Result;
use crate::sync::{Mutex, MutexGuard};

/// Held while such kernels are enqueued, and by every driver call that may wait for running kernels.
/// Such a call would never return while one kernel of a group waits for the next to be launched.
pub(crate) fn launch_lock() -> MutexGuard<'static, ()> {
    static LOCK: LazyLock<Mutex<()>> = LazyLock::new(Mutex::default);
    LOCK.lock()
}

/// For each GPU, the ends of the last group of such kernels. The next group follows them: if two
/// shared a GPU, neither might ever have all its blocks there.
///
/// The functions below are called while some thread holds `launch_lock` for the group.
static LAST_GROUP: LazyLock<Mutex<HashMap<usize, Vec<Event>>>> = LazyLock::new(Mutex::default);

pub(crate) fn follow_last_group(stream: &Stream, on: &'static Gpu) -> Result<()> {
    let ends = LAST_GROUP.lock();
    ends.get(&on.identity()).into_iter().flatten().try_for_each(|end| stream.wait(end))
}

/// Replaces the last group by one that ends where those streams are now.
pub(crate) fn end_group_on<'a>(streams: impl IntoIterator<Item = &'a Stream>) -> Result<()> {
    let mut ends = HashMap::<_, Vec<_>>::new();
    for stream in streams {
        ends.entry(stream.gpu.identity()).or_default().push(stream.end()?);
    }
    LAST_GROUP.lock().extend(ends);
    Ok(())
}

/// Like `end_group_on`, for one kernel of a group that several threads enqueue.
pub(crate) fn extend_group_to(stream: &Stream) -> Result<()> {
    let end = stream.end()?;
    let mut all = LAST_GROUP.lock();
    let ends = all.entry(stream.gpu.identity()).or_default();
    ends.retain(|earlier| !earlier.is_complete().unwrap_or(false));
    ends.push(end);
    Ok(())
}
