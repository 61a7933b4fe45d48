//! Copies between the host and a device, in chunks through a ring of pinned memory. The host copies
//! one chunk while the GPU moves another. One core fills a ring several times slower than the bus
//! empties it, so a large copy is shared among threads, each with a ring of its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::{slice, thread};

use super::engine::{Engine, Service, service_lane};
use super::table::SyncPoints;
use crate::backend::cuda::driver::Pinned;
use crate::backend::cuda::streams::SyncPoint;
use crate::data::Datum;
use crate::error::Result;
use crate::sync::Mutex;

const CHUNK: usize = 1 << 20;
const RING: usize = 4 * CHUNK;
const MAX_COPIES: usize = 512;

/// Enough to keep a PCIe 5 link busy.
const MAX_THREADS: usize = 8;

/// A thread takes at least this much of a copy, which repays starting it and pinning its ring.
const LEAST_SHARE: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Staging {
    memory: Option<Pinned>,
    /// The parts that copies may still be using, oldest first.
    in_use: VecDeque<(Range<usize>, SyncPoint)>,
}

impl Staging {
    /// A ring takes no memory until it is used.
    pub fn for_workers(workers: usize) -> Box<[Mutex<Self>]> {
        (0..workers.clamp(1, MAX_THREADS)).map(|_| Mutex::default()).collect()
    }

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
        // All are on one lane, so those before a complete one are complete too.
        let too_many = self.in_use.len().checked_sub(MAX_COPIES).map(|_| MAX_COPIES / 2);
        if let Some(last) = self.in_use.iter().rposition(overlaps).max(too_many) {
            engine.wait(self.in_use[last].1)?;
            self.in_use.drain(..=last);
        }
        Ok((room.clone(), start.wrapping_add(room.start)))
    }

    /// # Safety
    ///
    /// No copy is under way, and there will be none.
    pub unsafe fn free(&mut self) {
        // SAFETY: the caller's contract.
        self.memory.iter().for_each(|memory| unsafe { memory.free() });
    }
}

/// Bytes of a datum in a device's memory, which are being copied.
#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    pub datum: &'a Datum,
    pub device: usize,
    pub address: u64,
    pub bytes: usize,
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
    let (count, shares, failure) = (shares.len(), Mutex::new(shares), Mutex::new(Ok(())));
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

impl Engine {
    /// Enqueues the copy after `uses`, and keeps `written` at its last part. The host's memory is
    /// not needed once this returns.
    ///
    /// # Safety
    ///
    /// `from` holds the bytes, the device has room for them, and `uses` are all its earlier uses.
    pub(crate) unsafe fn upload(
        &self,
        transfer @ Transfer { device, address, bytes, .. }: Transfer<'_>,
        from: *const u8,
        uses: &mut [SyncPoint],
        written: &mut SyncPoint,
    ) -> Result<()> {
        let (rings, lane) = (&self.devices[device].uploads, service_lane(device, Service::Upload));
        self.note_copy(transfer, None, Some(device));
        if self.is_described() {
            return self.enqueue(lane, uses, |_| Ok(())).map(|((), mark)| *written = mark);
        }
        // SAFETY: the caller's contract.
        let from = unsafe { slice::from_raw_parts(from, bytes) };
        let (share, written) = (share_of(bytes, rings.len()), Mutex::new(written));
        share_out(from.chunks(share).zip(rings).enumerate(), |(index, (from, ring))| {
            let (mut ring, mut uses) = (ring.lock(), SyncPoints::from_slice(uses));
            let start = address + (index * share) as u64;
            for (at, chunk) in (start..).step_by(CHUNK).zip(from.chunks(CHUNK)) {
                let (room, staged) = ring.claim(self, device, chunk.len())?;
                // SAFETY: the room is not in use, and stays claimed until the copy is complete.
                let arrival = unsafe {
                    staged.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                    self.enqueue_copy(
                        lane,
                        &mut uses,
                        Transfer { bytes: chunk.len(), ..transfer },
                        |stream| stream.upload(at, staged, chunk.len()),
                    )?
                };
                ring.in_use.push_back((room, arrival));
                let mut written = written.lock();
                **written = arrival.max(**written);
                drop(written);
                if chunk.len() == CHUNK {
                    // Without an event of its own, reusing its room would wait for later chunks too.
                    self.lock()?.lanes.event_after(arrival)?;
                }
            }
            Ok(())
        })
    }

    /// Returns when the copy is complete.
    ///
    /// # Safety
    ///
    /// The device holds the bytes once `written` is complete, and nothing writes them meanwhile.
    /// `to` has room for them, which nothing else uses.
    pub(crate) unsafe fn download(
        &self,
        transfer @ Transfer { device, address, bytes, .. }: Transfer<'_>,
        to: *mut u8,
        written: SyncPoint,
    ) -> Result<()> {
        // Waiting here rather than on the lane keeps that free for data that is ready sooner.
        self.wait(written)?;
        self.note_copy(transfer, Some(device), None);
        if self.is_described() {
            return Ok(());
        }
        // SAFETY: the caller's contract.
        let to = unsafe { slice::from_raw_parts_mut(to, bytes) };
        let (rings, lane) =
            (&self.devices[device].downloads, service_lane(device, Service::Download));
        let collect = |(chunk, staged, arrival): (&mut [u8], *mut u8, SyncPoint)| {
            // SAFETY: the chunk has arrived, and the ring holds more than two.
            self.wait(arrival)
                .map(|()| unsafe { staged.copy_to_nonoverlapping(chunk.as_mut_ptr(), chunk.len()) })
        };
        let share = share_of(bytes, rings.len());
        share_out(to.chunks_mut(share).zip(rings).enumerate(), |(index, (to, ring))| {
            let (mut ring, mut under_way) = (ring.lock(), None);
            let start = address + (index * share) as u64;
            for (at, chunk) in (start..).step_by(CHUNK).zip(to.chunks_mut(CHUNK)) {
                let enqueued = ring.claim(self, device, chunk.len()).and_then(|(room, staged)| {
                    // SAFETY: the caller's contract, and the room stays claimed until it has arrived.
                    let arrival = self.enqueue_copy(
                        lane,
                        &mut [],
                        Transfer { bytes: chunk.len(), ..transfer },
                        |it| unsafe { it.download(staged, at, chunk.len()) },
                    )?;
                    ring.in_use.push_back((room, arrival));
                    // Without an event of its own, a wait for this chunk would be one for the next too.
                    self.is_complete(arrival)?;
                    Ok((chunk, staged, arrival))
                });
                under_way.take().map(collect).transpose()?;
                under_way = Some(enqueued?);
            }
            under_way.map_or(Ok(()), collect)
        })
    }
}
