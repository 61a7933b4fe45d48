//! When the tasks submitted so far are expected to end, and where their data will then be.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Candidate;
use super::speeds::Speeds;
use crate::backend::Backend;
use crate::data::{Access, Datum};
use crate::graph::{Booking, Calendar, Name, Resource};
use crate::task::Place;
use crate::timeline::{Gauge, Memory, Meter};

/// Tasks of further names and sizes are not timed.
const MAX_GAUGES: usize = 1 << 14;

/// A task, as far as its time depends on it.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    pub name: &'a Name,
    pub accesses: &'a [Access<'a>],
    pub flops: u64,
    /// Whether all workers share it on the CPU.
    pub is_kernel: bool,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Outlook {
    serial: u64,
    written: f64,
    read: f64,
    is_on_host: bool,
    /// A bit for each.
    gpus: u64,
}

pub(super) struct Forecast {
    speeds: Speeds,
    backend: Option<Arc<dyn Backend>>,
    /// A dry run has no clock.
    started: Option<Instant>,
    calendar: Calendar,
    /// By the datum's row.
    data: Vec<Option<Outlook>>,
    /// By name, by the logarithm of the size, and by GPU.
    gauges: HashMap<(Name, i32, Option<usize>), Arc<Gauge>>,
    pub choices: usize,
}

struct Offer {
    resource: Resource,
    booking: Booking,
    bytes_to_copy: usize,
    meter: Option<Meter>,
}

impl Forecast {
    pub fn new(
        speeds: Speeds,
        backend: Option<Arc<dyn Backend>>,
        started: Option<Instant>,
    ) -> Self {
        let (calendar, gauges) = (speeds.calendar(), HashMap::new());
        Self { speeds, backend, started, calendar, data: Vec::new(), gauges, choices: 0 }
    }

    /// All tasks have ended, whenever they were expected to.
    pub fn catch_up(&mut self) {
        self.calendar = self.speeds.calendar();
        self.data.iter_mut().flatten().for_each(|it| (it.written, it.read) = (0.0, 0.0));
    }

    pub fn fits(&self, accesses: &[Access], place: &Place) -> bool {
        let bytes = accesses.iter().map(|it| it.datum.bytes()).fold(0, usize::saturating_add);
        place.gpu().is_none_or(|gpu| bytes < self.speeds.gpus[gpu].bytes)
    }

    pub fn candidate(&mut self, demand: Demand<'_>, place: Place) -> Candidate {
        let Offer { booking, bytes_to_copy, meter, .. } = self.offer(demand, Some(&place));
        let moment = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let is_measured = meter.is_some_and(|it| it.gauge.seconds_per_unit().is_some());
        Candidate {
            place,
            start: moment(booking.start),
            finish: moment(booking.finish),
            bytes_to_copy,
            is_measured,
        }
    }

    /// With no place, the task runs on the host. Returns what is to time it.
    pub fn book(&mut self, demand: Demand<'_>, place: Option<&Place>) -> Option<Meter> {
        let Offer { resource, booking, meter, .. } = self.offer(demand, place);
        self.calendar.book(&resource, booking);
        let gpus = if let Resource::Gpus(gpus) = resource {
            gpus.fold(0, |all, at| all | 1 << at)
        } else {
            0
        };
        for Access { datum, mode } in demand.accesses {
            let mut outlook = self.outlook(datum);
            if mode.writes() {
                outlook =
                    Outlook { written: booking.finish, is_on_host: false, gpus: 0, ..outlook };
            }
            outlook.read = outlook.read.max(booking.finish);
            (outlook.is_on_host, outlook.gpus) =
                (outlook.is_on_host || gpus == 0, outlook.gpus | gpus);
            self.data.resize(self.data.len().max(datum.id.row + 1), None);
            self.data[datum.id.row] = Some(outlook);
        }
        meter.filter(|_| self.started.is_some())
    }

    fn outlook(&self, datum: &Datum) -> Outlook {
        let (row, serial) = (datum.id.row, datum.id.serial);
        let known = self.data.get(row).copied().flatten().filter(|it| it.serial == serial);
        known.unwrap_or(Outlook { serial, written: 0.0, read: 0.0, is_on_host: true, gpus: 0 })
    }

    fn offer(&mut self, demand: Demand<'_>, place: Option<&Place>) -> Offer {
        let resource = match place {
            Some(place) if place.is_gpu() => Resource::Gpus(place.range()),
            _ if demand.is_kernel => Resource::Workers,
            _ => Resource::Worker,
        };
        let memory = Memory(place.filter(|it| it.is_gpu()).map(|it| it.first));
        let now = self.started.map_or(0.0, |started| started.elapsed().as_secs_f64());
        let (mut ready, mut bytes_to_copy, mut copies) = (now, 0_usize, SmallVec::<[_; 4]>::new());
        for Access { datum, mode } in demand.accesses {
            let Outlook { written, read, is_on_host, gpus, .. } = self.outlook(datum);
            ready = ready.max(if mode.writes() { read } else { written });
            if mode.fetches() && !memory.0.map_or(is_on_host, |gpu| gpus >> gpu & 1 == 1) {
                let source = Memory((gpus != 0).then(|| gpus.trailing_zeros() as usize));
                let measured =
                    self.backend.as_ref().and_then(|it| it.seconds_per_byte(source, memory));
                let pace = measured.unwrap_or_else(|| self.speeds.seconds_per_byte(source, memory));
                copies.push((written.max(now), pace * datum.bytes() as f64));
                bytes_to_copy = bytes_to_copy.saturating_add(datum.bytes());
            }
        }
        let units = self.speeds.task_seconds(&resource, demand.flops, demand.accesses);
        let size = demand.accesses.iter().map(|it| it.datum.bytes() as f64).sum::<f64>()
            + demand.flops as f64;
        let key = (demand.name.clone(), size.log2() as i32, memory.0);
        let has_gauge = self.gauges.len() < MAX_GAUGES || self.gauges.contains_key(&key);
        let meter = has_gauge
            .then(|| Meter { gauge: Arc::clone(self.gauges.entry(key).or_default()), units });
        let factor = meter.as_ref().and_then(|it| it.gauge.seconds_per_unit()).unwrap_or(1.0);
        let booking = self.calendar.offer(&resource, ready, &copies, factor * units);
        Offer { resource, booking, bytes_to_copy, meter }
    }
}
