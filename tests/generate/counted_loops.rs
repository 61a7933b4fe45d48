//! Random kernels with counted loops and gangs, for `kernels/interior.rs`. Most can run in lockstep.

use fastrand::Rng;

use crate::points::{Rule, fill, with_comparisons};

/// The letters and variables are those of `points.rs`. `R` is a range, `C` a condition, and `L` a loop.
const RULES: [Rule; 6] = [
    ('I', &["x", "(x + k)", "(x + near)", "near", "k"], 5),
    ('N', &["a", "b", "c", "y"], 4),
    ('R', &RANGES, RANGES.len()),
    ('C', &["N > 0", "x > 20", "x % 7 < 5", "k != 1", "sum % 3 == 0"], 5),
    ('L', &LOOPS, 1),
    ('S', &STATEMENTS, 12),
];

const RANGES: [&str; 7] = [
    "0..N.clamp(0, 4)",
    "-a.clamp(0, 2)..=b.clamp(-1, 2)",
    "(0..N.clamp(0, 5)).rev()",
    "(-2..N.clamp(0, 4)).step_by(3)",
    "0..short.len() as i64 / 4",
    "k..k + N.clamp(1, 2)",
    "-1..=1_i64",
];

const LOOPS: [&str; 8] = [
    "for k in R { S S }",
    "for k in R { S L S }",
    "for k in R { let near = k - 1; let mut own = sum; L sum ^= own; }",
    "for k in R { if C { continue; } L }",
    "'turns: for k in R { for inner in R { if C { continue 'turns; } S } S }",
    "for at in x - 1..x + N.clamp(0, 3) { sum = sum * 3 + grid[[y, at]]; S }",
    "for at in short.slice(0..3).shape() { sum += short[at]; S }",
    "if C { L } else { S }",
];

const STATEMENTS: [&str; 18] = [
    "sum = sum * 31 + grid[[y, I]];",
    "sum = sum * 31 + grid[i.offset([k, near])];",
    "sum = sum * 31 + line[[I + 5]];",
    "sum = sum * 31 + grid.row([y])[[I]];",
    "sum += out[i]; out[i] = sum / 2;",
    "total.combine((sum % 100) as f32 * 0.37);",
    "mixed.absorb(sum); sum += mixed.count as u64;",
    "let near = near + 1;",
    "let earlier = sum; sum = earlier * 5;",
    "let mut left = sum % 500; while left > 1 { left = left * 7 / 8; sum += left + k as u64; }",
    "for turn in 0..sum % 70 { if (sum + turn) % 41 == 0 { break; } mixed.absorb(turn); sum ^= turn; }",
    "loop { sum = sum * 5 + 1; if sum % 29 < 2 { break; } }",
    "L",
    "L",
    "if C { S } else { S }",
    "if C { out[i] = sum; return; }",
    "sum = out[i] + sum * window(grid, i.offset([0, near]), N.clamp(0, 2), sum) + grid[i];",
    "let mut sum = sum + 1;",
];

pub fn kernels(mut random: Rng, count: usize) -> String {
    let form =
        "let (near, mut mixed) = (a.clamp(-1, 1), mixed_of(x)); S L S sum += mixed.mean as u64;";
    with_comparisons((0..count).map(|_| fill(&mut random, &RULES, form, 4)))
}
