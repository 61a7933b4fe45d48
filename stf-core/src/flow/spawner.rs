//! The host's end of a scope of threads.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Flow, Handle};
use crate::error::{Error, ErrorKind, Result, TaskLabel, bail};
use crate::executor::Awaited;
use crate::spawn::{Feed, Order, Portable, Spawn, Spawnable};
use crate::unwind;

/// Lets the host spawn threads in an open [`ThreadScope`](crate::ThreadScope); see [`Flow::open`].
///
/// Dropping the spawner closes the scope. So does waiting, on the spawner's thread, for anything
/// that follows the scope's task. A spawner stays on the thread that opened it, so that stf can
/// tell when such a wait would be a deadlock.
pub struct Spawner<'f, D = ()> {
    /// `None` once it has been given away.
    task: Option<Handle>,
    feed: Arc<Feed>,
    spawned: Cell<u64>,
    flow: &'f Flow,
    label: TaskLabel,
    is_recorded: bool,
    marker: PhantomData<*mut D>,
}

impl<'f, D> Spawner<'f, D> {
    pub(super) fn new(flow: &'f Flow, label: TaskLabel, feed: Arc<Feed>, task: Handle) -> Self {
        if let Some(node) = task.node() {
            let feed = Arc::clone(&feed);
            node.pool.holds.add(node, move || feed.close());
        }
        let is_recorded = flow.runtime.captures.is_recording();
        Self {
            task: Some(task),
            feed,
            spawned: Cell::new(0),
            flow,
            label,
            is_recorded,
            marker: PhantomData,
        }
    }

    /// Starts a thread, once the scope's data is ready.
    ///
    /// At most 4,096 threads that the host has spawned run at once, on at most half of the scope's
    /// lanes. Further threads wait to start, and once 65,536 are waiting, this call blocks.
    pub fn spawn<F: Spawnable<Data = D>>(
        &self,
        function: Spawn<F>,
    ) -> Result<ThreadHandle<'_, F::Output>> {
        unwind::refuse_in_task("submit or wait")?;
        if self.is_recorded && !self.flow.runtime.captures.is_recording() {
            bail!(Usage, "the scope is closed, since the plan that holds it has been recorded");
        }
        let (id, task) = (self.spawned.get(), self.task.as_ref().expect("it has not been closed"));
        let waiting = task.node().map(|it| it.pool.begin_wait(Awaited::RoomInScope(it.clone())));
        let is_running = self.feed.push(Order::new(id, function)?)?;
        drop(waiting);
        // A dry run drops the scope's body at once, which is no failure.
        if !is_running && task.node().is_some() {
            return Err(failure(task));
        }
        self.spawned.set(id + 1);
        Ok(ThreadHandle { feed: &self.feed, task, id, marker: PhantomData })
    }

    /// Closes the scope, which then ends with its last thread, and returns the handle of the
    /// scope's task.
    pub fn close(mut self) -> Handle {
        self.let_go();
        let task = self.task.take().expect("it is closed once");
        if self.flow.ranks() == 1 || task.node().is_none() {
            return task;
        }
        self.flow.runtime.joint(task, &self.label)
    }

    fn let_go(&self) {
        self.feed.close();
        self.task.iter().filter_map(Handle::node).for_each(|node| _ = node.pool.holds.remove(node));
    }
}

/// For a scope that has ended before its time.
fn failure(task: &Handle) -> Error {
    // Or this wait could close the scope, and the next spawn would report that in place of the cause.
    task.node().inspect(|node| _ = node.pool.holds.remove(node));
    let unknown = || Error::new(ErrorKind::Usage, "the scope has ended");
    task.settle().err().unwrap_or_else(unknown)
}

impl<D> Drop for Spawner<'_, D> {
    fn drop(&mut self) {
        self.let_go();
    }
}

impl<D> fmt::Debug for Spawner<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawner").field("spawned", &self.spawned.get()).finish_non_exhaustive()
    }
}

/// A handle to a thread that the host has spawned with a [`Spawner`].
///
/// Dropping the handle detaches the thread.
pub struct ThreadHandle<'s, R = ()> {
    feed: &'s Feed,
    task: &'s Handle,
    id: u64,
    marker: PhantomData<*mut R>,
}

impl<R: Portable> ThreadHandle<'_, R> {
    /// Waits for the thread and returns its result, or the failure that has ended the scope.
    pub fn join(self) -> Result<R> {
        unwind::refuse_in_task("wait")?;
        let Some(node) = self.task.node() else {
            bail!(Usage, "cannot join a thread in a plan or a dry run: nothing runs yet");
        };
        let pool = &node.pool;
        match pool.endpoint.get() {
            // Its data may wait for them by way of another rank.
            Some(_) if node.task().has_accesses() => pool.holds.release_own_before(node),
            _ => pool.holds.release_before(node),
        }
        pool.expect_no_help();
        let waiting = pool.begin_wait(Awaited::Thread { scope: node.clone(), id: self.id });
        let result = self.feed.join(self.id);
        drop(waiting);
        result.map(|words| R::unpack(&words)).ok_or_else(|| failure(self.task))
    }

    /// Gives up the thread's result. The scope still waits for the thread.
    pub fn detach(self) {}

    /// Returns the thread's [`id`](crate::DeviceThread::id).
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl<R> Drop for ThreadHandle<'_, R> {
    fn drop(&mut self) {
        self.feed.forget(self.id);
    }
}

impl<R> fmt::Debug for ThreadHandle<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadHandle").field("id", &self.id).finish_non_exhaustive()
    }
}
