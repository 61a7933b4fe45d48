//! Copies between the host and a device, in chunks through a ring of pinned memory. The host copies
//! one chunk while the GPU moves another. One core fills a ring several times slower than the bus
//! empties it, so a large copy is shared among threads, each with a ring of its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::thread;

use super::engine::{Engine, Transfer};
use crate::backend::cuda::driver::{Pinned, Stream};
use crate::backend::cuda::streams::ServiceStream::{Download, Upload};
use crate::backend::cuda::streams::{SyncPoint, SyncPoints};
use crate::error::Result;
use crate::sync::Mutex;

const CHUNK: usize = 1 << 20;
const RING: usize = 4 * CHUNK;
const MAX_COPIES: usize = 512;

/// Enough to keep a PCIe 5 link busy.
const MAX_THREADS: usize = 8;

/// A thread takes at least this much of a copy, which repays starting it and pinning its ring.
const LEAST_SHARE: usize = 16 << 20;

/// A device's rings: in each direction, one for each thread that can share in a copy.
pub(super) struct Staging {
    uploads: Box<[Mutex<Ring>]>,
    downloads: Box<[Mutex<Ring>]>,
}

#[derive(Default)]
struct Ring {
    /// Allocated on first use.
    memory: Option<Pinned>,
    /// The parts that copies may still be using, oldest first.
    in_use: VecDeque<(Range<usize>, SyncPoint)>,
}

impl Ring {
    /// Where the next `bytes` go, as a place in the ring and as a pointer.
    fn claim(
        &mut self,
        engine: &Engine,
        device: usize,
        bytes: usize,
    ) -> Result<(Range<usize>, *mut u8)> {
        let start = match &self.memory {
            Some(memory) => memory.start(),
            None => self.memory.insert(Pinned::new(engine.devices[device].gpu, RING)?).start(),
        };
        let next = self.in_use.back().map_or(0, |(last, _)| last.end.next_multiple_of(256));
        let room = if next + bytes <= RING { next..next + bytes } else { 0..bytes };
        let overlaps =
            |(used, _): &(Range<usize>, SyncPoint)| used.start < room.end && room.start < used.end;
        // All are on one stream, so those before a complete one are complete too.
        let too_many = self.in_use.len().checked_sub(MAX_COPIES).map(|_| MAX_COPIES / 2);
        if let Some(last) = self.in_use.iter().rposition(overlaps).max(too_many) {
            engine.wait(self.in_use[last].1)?;
            self.in_use.drain(..=last);
        }
        Ok((room.clone(), start.wrapping_add(room.start)))
    }
}

/// The bytes of each thread's share of a copy, which can use that many `rings`.
fn share_of(bytes: usize, rings: usize) -> usize {
    bytes.div_ceil((bytes / LEAST_SHARE).clamp(1, rings)).next_multiple_of(CHUNK).max(CHUNK)
}

/// Calls `copy` for each share, and on other threads as far as those can be started.
fn share_out<S: Send>(
    shares: impl ExactSizeIterator<Item = S> + Send,
    copy: impl Fn(S) -> Result<()> + Sync,
) -> Result<()> {
    let count = shares.len();
    let shares = Mutex::new(shares);
    let failure = Mutex::new(Ok(()));
    let next = || shares.lock().next();
    let work = || {
        if let Err(error) = std::iter::from_fn(next).try_for_each(&copy) {
            *failure.lock() = Err(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..count {
            _ = thread::Builder::new().name("stf-copy".to_owned()).spawn_scoped(scope, work);
        }
        work();
    });
    failure.into_inner()
}

impl Staging {
    pub fn new(workers: usize) -> Self {
        let rings = || (0..workers.clamp(1, MAX_THREADS)).map(|_| Mutex::default()).collect();
        Self { uploads: rings(), downloads: rings() }
    }

    /// Enqueues the copy after `uses`, and keeps `written` at its last part. The host's memory is
    /// not needed once this returns.
    ///
    /// # Safety
    ///
    /// The device has room for the bytes `from`, and `uses` are all the earlier uses of that room.
    pub unsafe fn upload(
        &self,
        engine: &Engine,
        transfer: Transfer<'_>,
        from: &[u8],
        uses: &[SyncPoint],
        written: &mut SyncPoint,
    ) -> Result<()> {
        let share = share_of(from.len(), self.uploads.len());
        let written = Mutex::new(written);
        share_out(from.chunks(share).zip(&self.uploads).enumerate(), |(index, (from, ring))| {
            let mut ring = ring.lock();
            let mut uses = SyncPoints::from_slice(uses);
            let start = transfer.address + (index * share) as u64;
            for (address, chunk) in (start..).step_by(CHUNK).zip(from.chunks(CHUNK)) {
                let part = Transfer { address, bytes: chunk.len(), ..transfer };
                let (room, staged) = ring.claim(engine, part.device, part.bytes)?;
                // SAFETY: the room is not in use, and stays claimed until the copy is complete.
                let arrival = unsafe {
                    staged.copy_from_nonoverlapping(chunk.as_ptr(), part.bytes);
                    let copy = |stream: &Stream| stream.upload(address, staged, part.bytes);
                    engine.enqueue_copy(Upload, &mut uses, part, copy)?
                };
                ring.in_use.push_back((room, arrival));
                let mut written = written.lock();
                **written = arrival.max(**written);
                drop(written);
                if part.bytes == CHUNK {
                    // Without an event of its own, reusing its room would wait for later chunks too.
                    engine.lock()?.streams.event_after(arrival)?;
                }
            }
            Ok(())
        })
    }

    /// Returns when the copy is complete.
    ///
    /// # Safety
    ///
    /// The device holds as many bytes as `to` takes, and nothing writes them meanwhile.
    pub unsafe fn download(
        &self,
        engine: &Engine,
        transfer: Transfer<'_>,
        to: &mut [u8],
    ) -> Result<()> {
        let collect = |(chunk, staged, arrival): (&mut [u8], *mut u8, SyncPoint)| {
            engine.wait(arrival)?;
            // SAFETY: the chunk has arrived, and the ring holds more than two.
            unsafe { staged.copy_to_nonoverlapping(chunk.as_mut_ptr(), chunk.len()) };
            Ok(())
        };
        let share = share_of(to.len(), self.downloads.len());
        share_out(to.chunks_mut(share).zip(&self.downloads).enumerate(), |(index, (to, ring))| {
            let mut ring = ring.lock();
            let mut under_way = None;
            let start = transfer.address + (index * share) as u64;
            for (address, chunk) in (start..).step_by(CHUNK).zip(to.chunks_mut(CHUNK)) {
                let part = Transfer { address, bytes: chunk.len(), ..transfer };
                let claimed = ring.claim(engine, part.device, part.bytes);
                let enqueue = |(room, staged)| {
                    // SAFETY: the caller's contract, and the room stays claimed until it has arrived.
                    let copy = |it: &Stream| unsafe { it.download(staged, address, part.bytes) };
                    let arrival = engine.enqueue_copy(Download, &mut [], part, copy)?;
                    ring.in_use.push_back((room, arrival));
                    // Without an event of its own, a wait for this chunk would be one for the next too.
                    engine.is_complete(arrival).map(|_| (chunk, staged, arrival))
                };
                let enqueued = claimed.and_then(enqueue);
                under_way.take().map(collect).transpose()?;
                under_way = Some(enqueued?);
            }
            under_way.map_or(Ok(()), collect)
        })
    }

    /// # Safety
    ///
    /// No copy is under way, and there will be none.
    pub unsafe fn free(&self) {
        for ring in self.uploads.iter().chain(&self.downloads) {
            // SAFETY: the caller's contract.
            ring.lock().memory.iter().for_each(|memory| unsafe { memory.free() });
        }
    }
}
