//! Counts the ways to place N queens, with threads that spawn threads as they find free squares.

#[path = "common/exit.rs"]
mod exit;

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::prelude::*;

const MAX_N: usize = 18;

/// Queens in these rows get threads. That makes fewer than 80,000 on the largest board, so the
/// default pool would hold them all at once.
const SPAWNED_ROWS: usize = 4;

/// For each N from 1 on.
const KNOWN: [u64; MAX_N] = [
    1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14200, 73712, 365596, 2279184, 14772512, 95815104,
    666090624,
];

/// The next row to fill, with a bit for each square.
#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Row {
    /// The columns that have no queen yet.
    open: u32,
    /// The squares that are attacked along each diagonal.
    left: u32,
    right: u32,
}

#[device]
impl Row {
    fn safe_squares(self) -> u32 {
        self.open & !(self.left | self.right)
    }

    fn after(self, queen: u32) -> Row {
        Row {
            open: self.open ^ queen,
            left: (self.left | queen) << 1,
            right: (self.right | queen) >> 1,
        }
    }
}

#[device]
fn lowest(squares: u32) -> u32 {
    squares & squares.wrapping_neg()
}

#[spawnable]
async fn count(th: DeviceThread, row: Row) -> u64 {
    if row.open == 0 {
        return 1;
    }
    if th.depth() == SPAWNED_ROWS {
        return count_alone(row);
    }
    let mut children = [th.no_child::<u64>(); MAX_N];
    let mut untried = row.safe_squares();
    let spawned = untried.count_ones() as usize;
    for i in 0..spawned {
        let queen = lowest(untried);
        children[i] = th.spawn(count(row.after(queen)));
        untried ^= queen;
    }
    let mut solutions = 0;
    for i in (0..spawned).rev() {
        solutions += children[i].join().await;
    }
    solutions
}

/// Backtracks with a stack of its own, since a device function cannot call itself.
#[device]
fn count_alone(first: Row) -> u64 {
    let mut rows = [first; MAX_N];
    let mut untried = [first.safe_squares(); MAX_N];
    let mut top = 0;
    let mut solutions = 0;
    while top > 0 || untried[0] != 0 {
        if untried[top] == 0 {
            top -= 1;
            continue;
        }
        let queen = lowest(untried[top]);
        untried[top] ^= queen;
        let next = rows[top].after(queen);
        if next.open == 0 {
            solutions += 1;
        } else {
            top += 1;
            rows[top] = next;
            untried[top] = next.safe_squares();
        }
    }
    solutions
}

/// Counts the ways to place N queens on an N x N board so that none attacks another.
#[derive(Parser)]
#[command(name = "nqueens", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The side of the board, from 1 to 18
    #[arg(default_value_t = 8, allow_negative_numbers = true)]
    n: i64,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { n }: &Args) -> Result<()> {
    ensure!((1..=MAX_N as i64).contains(&n), "N is {n}: it must be from 1 to {MAX_N}");
    let flow = Flow::new()?;
    let threads = flow.open(ThreadScope::new(()).named("nqueens"))?;
    let solutions = threads.spawn(count(Row { open: (1 << n) - 1, left: 0, right: 0 }))?.join()?;
    threads.close().wait()?;

    println!("queens: {n}\nsolutions: {solutions}");
    let known = KNOWN[n as usize - 1];
    ensure!(solutions == known, "there should be {known} solutions");
    Ok(())
}
