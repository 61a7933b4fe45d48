//! Loops with random indices, for `cuda/indexing.rs`. Some can lose their bounds checks, and others
//! only look as if they could.

use fastrand::Rng;

const KERNELS: usize = 3;
const LOOPS: usize = 16;

/// Each with the item as a `usize`. The kernel has the numbers `a`, `b` and `c`, and the thread `t`.
const RANGES: [(&str, &str); 12] = [
    ("0..5", "k"),
    ("t..12", "k"),
    ("0..a % 40", "k"),
    ("a % 64..b % 64", "k"),
    ("(0..a % 20).rev()", "k"),
    ("t..=b % 30", "k"),
    ("(t..60).step_by(c % 9 + 1)", "k"),
    ("a..a + 3", "k"),
    ("(a % 7) as u8..20", "k as usize"),
    ("-((a % 3) as i32)..9", "k as usize"),
    ("th.partition(a % 70)", "k.index()"),
    ("th.partition([a % 4, b % 12])", "k.coords()[1] as usize"),
];

/// In these, `K` is the item, `I` another index, and `N` a number that the loop leaves alone.
const INDICES: [&str; 20] = [
    "K",
    "K",
    "N",
    "(I + N)",
    "(I + N)",
    "(N - I)",
    "(I * N)",
    "(I + I)",
    "(I * 3)",
    "(K * K)",
    "(I % 16)",
    "(I & 31)",
    "(I / 2)",
    "I.min(9)",
    "(I >> 1)",
    "(I as u8 * 128) as usize",
    "(I as u32 - 1) as usize",
    "moving",
    "lent",
    "x[I] as usize",
];

const NUMBERS: [&str; 8] =
    ["a", "b", "c", "t", "(t * 15)", "const { 1_usize }", "th.size()", "const { 1_usize << 63 }"];

const ACCESSES: [&str; 11] = [
    "sum = sum * 31 + x[I];",
    "sum = sum * 31 + x[I];",
    "let at = I; sum = sum * 31 + x[at] + x[at + 1];",
    "sum = sum * 31 + grid[[I, I]];",
    "sum = sum * 31 + pairs[I][1];",
    "sum += scratch[I] + 1;",
    "sum = sum * 31 + tile[[I, I]];",
    "sum = sum * 31 + local[I];",
    "if I < 50 { sum = sum * 31 + x[I]; }",
    "if sum % 7 == 3 { break; }",
    "if x[I] % 3 == 0 { continue; }",
];

fn pick<'a>(random: &mut Rng, forms: &[&'a str]) -> &'a str {
    forms[random.usize(..forms.len())]
}

fn fill(random: &mut Rng, form: &str, item: &str, depth: u32) -> String {
    let part = |symbol| match symbol {
        'I' if depth > 0 => {
            let index = pick(random, &INDICES);
            format!("({})", fill(random, index, item, depth - 1))
        }
        'I' | 'K' => format!("({item})"),
        'N' => pick(random, &NUMBERS).to_owned(),
        other => other.to_string(),
    };
    form.chars().map(part).collect()
}

fn one_loop(random: &mut Rng) -> String {
    let (range, item) = RANGES[random.usize(..RANGES.len())];
    let mut body = String::new();
    for _ in 0..random.usize(1..=3) {
        let (access, depth) = (pick(random, &ACCESSES), random.u32(..3));
        body += &fill(random, access, item, depth);
    }
    if range.contains("partition([") {
        body += "sum = sum * 31 + grid[k.offset([c as i64 % 8, 0])];";
    }
    format!("for k in {range} {{ {body} moving += 2; advance(&mut lent); }}")
}

pub fn kernels(mut random: Rng) -> String {
    let kernel = |at: usize| {
        let loops = Vec::from_iter((0..LOOPS).map(|_| one_loop(&mut random)));
        let arms: String =
            loops.iter().enumerate().map(|(case, it)| format!("{case} => {{ {it} }}\n")).collect();
        format!(
            "#[kernel] async fn indexing_{at}(th: thread_hierarchy![con(4)], case: usize, numbers: [usize; 3],
                arrays: Arrays, out: Shared<u64>) {{
                let ([a, b, c], t, Arrays {{ x, grid, pairs }}) = (numbers, th.rank(), arrays);
                let (scratch, local) = (th.scratch::<u64, 56>(), [3_u64, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]);
                let tile = th.scratch_2d::<u64, 14, 30>();
                for k in th.partition(tile.shape()) {{ tile[k] = (k.coords()[0] * 50 + k.coords()[1]) as u64; }}
                th.sync().await;
                let (mut sum, mut moving, mut lent) = (0_u64, t, 0_usize);
                match case {{ {arms} _ => {{}} }}
                out[t] = sum;
            }}
            #[test] #[ignore = \"needs a GPU, or `scripts/test-all cuda`\"]
            fn generated_{at}() {{
                compare(&{loops:?}, |case, numbers, data, out| {{
                    indexing_{at}(case, numbers, Arrays::bundle(&data.x, &data.grid, &data.pairs), out.write())
                }});
            }}\n"
        )
    };
    (0..KERNELS).map(kernel).collect()
}
