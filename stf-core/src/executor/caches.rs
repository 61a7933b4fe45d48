//! The sizes of the processor's caches.

use std::fs;
use std::sync::LazyLock;

/// In bytes, for one worker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caches {
    /// The second level, which is a core's own on most processors.
    pub own: usize,
    /// The last level.
    pub last: usize,
    /// How many workers can share one of those.
    pub sharers: usize,
}

impl Caches {
    /// For a described machine, and for one whose system does not tell.
    pub const USUAL: Self = Self { own: 1 << 20, last: 32 << 20, sharers: 16 };

    pub fn detect() -> Self {
        static FOUND: LazyLock<Option<Caches>> = LazyLock::new(|| {
            let all = Vec::from_iter((0..).map_while(describe));
            let second = all.iter().find(|it| it.level == 2)?;
            let last = all.iter().max_by_key(|it| it.level)?;
            Some(Caches {
                own: second.bytes / second.sharers,
                last: last.bytes,
                sharers: last.sharers,
            })
        });
        FOUND.unwrap_or(Self::USUAL)
    }

    /// What each of that many `workers` has of the last level.
    pub fn share(self, workers: usize) -> usize {
        (self.last / workers.min(self.sharers)).max(self.own)
    }
}

struct Cache {
    level: usize,
    bytes: usize,
    sharers: usize,
}

/// One cache of the first processor, as Linux describes it.
fn describe(index: usize) -> Option<Cache> {
    let read = |name| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok()
    };
    let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
    let sharers: u32 =
        read("shared_cpu_map")?.chars().filter_map(|it| it.to_digit(16)).map(u32::count_ones).sum();
    let level = read("level")?.trim().parse().ok()?;
    (kibibytes > 0).then_some(Cache {
        level,
        bytes: kibibytes << 10,
        sharers: sharers.max(1) as usize,
    })
}
