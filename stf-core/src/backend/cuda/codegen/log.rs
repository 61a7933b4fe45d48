//! The host memory in which a kernel leaves its prints, and the host's formatting of those.
//!
//! A log has two counts, the lines, and then the numbers of a failure that has too many for a report.
//! See `prelude/messages.cuh`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Translation;
use super::report::{REPORTED_NUMBERS, Reporter};
use crate::error::Result;
use crate::ir::{LINE_WORDS, Message, Program, Site, SiteKind, lines_for};
use crate::kernel::output::{self, Allowance, MAX_LINES};
use crate::stack::StackSize;
use crate::unwind;

/// A kernel counts in its device's memory, which is zeroed before it and copied to the log after it.
pub(crate) const LOG_COUNT_BYTES: usize = 8 * FIRST_LINE;

/// Positions in a log.
const DROPPED: usize = 1;
const FIRST_LINE: usize = 2;
const FAILURE: usize = FIRST_LINE + MAX_LINES * LINE_WORDS;

/// The words of a log. It is empty for a kernel that has none.
pub(crate) type Log<'a> = &'a [AtomicU64];

/// What a kernel needs of its log.
#[derive(Clone, Copy)]
pub(crate) struct LogUse {
    pub words: usize,
    /// The kernel's name in Rust.
    pub kernel: &'static str,
}

impl LogUse {
    pub(super) fn of(program: &Program) -> Option<Self> {
        let failures = program.sites.iter().filter_map(|site| match site.kind {
            SiteKind::Failure(message) => Some(message.numbers),
            _ => None,
        });
        let longest = failures.filter(|&numbers| numbers > REPORTED_NUMBERS).max();
        (program.prints || longest.is_some()).then(|| Self {
            words: FAILURE + longest.unwrap_or(0),
            kernel: program.functions[program.kernel].name,
        })
    }
}

impl Translation {
    /// How many words of a `Task` say where the log and its counts are.
    pub(super) fn log_addresses(&self) -> usize {
        if self.log.is_some() { 2 } else { 0 }
    }

    pub(super) fn has_messages(&self) -> bool {
        self.sites
            .iter()
            .any(|site| matches!(site.kind, SiteKind::Print(..) | SiteKind::Failure(_)))
    }
}

impl Reporter {
    /// Prints what a kernel that has ended has left in `log`, which is then ready for another. It fails if
    /// formatting or writing panics, as the task would on the CPU.
    pub(super) fn print(self, log: Log<'_>, allowance: &Allowance) -> Result<()> {
        let Some(mut lines) = log.get(FIRST_LINE..FAILURE) else { return Ok(()) };
        let mut outcome = Ok(());
        while let Some(&Site { kind: SiteKind::Print(channel, message), .. }) = self.site_of(lines)
        {
            let Some(words) = lines.split_off(..lines_for(message.numbers) * LINE_WORDS) else {
                break;
            };
            if !allowance.admit(|| message.numbers) {
                allowance.note_dropped(1);
            } else if outcome.is_ok() {
                let numbers = words[1..].iter().map(|word| word.load(Relaxed));
                outcome = format(message, numbers)
                    .and_then(|text| unwind::contain(|| output::write(channel, &text)));
            }
            // A later kernel's line may start wherever one of these does.
            words.iter().step_by(LINE_WORDS).for_each(|word| word.store(0, Relaxed));
        }
        allowance.note_dropped(log[DROPPED].swap(0, Relaxed));
        outcome
    }

    /// That of the first of the `lines`, if it has been written.
    fn site_of(self, lines: Log<'_>) -> Option<&'static Site> {
        self.kernel.sites.get((lines.first()?.load(Relaxed) as usize).checked_sub(1)?)
    }
}

/// The numbers of a failure that has too many for a report.
pub(super) fn failure_numbers(log: Log<'_>) -> impl Iterator<Item = u64> {
    log.iter().skip(FAILURE).map(|word| word.load(Relaxed))
}

/// The user's formatting code runs as part of a task, so it can neither submit nor wait.
pub(super) fn format(message: Message, mut numbers: impl Iterator<Item = u64>) -> Result<String> {
    let stack_size = StackSize::for_values(8 * message.numbers);
    stack_size.run(|| unwind::catch(|| Ok((message.format)(&mut numbers))))
}
