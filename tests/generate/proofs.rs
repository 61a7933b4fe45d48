//! Small kernels for `cuda/proofs.rs`. The host can prove their checks for some arguments, and for others
//! they fail, often by one.

use fastrand::Rng;

const KERNELS: usize = 12;

/// In these, `N` is a number. The thread has the rank `r`, which is `t` in group `g`.
const INDICES: [&str; 9] = [
    "N",
    "(N + N)",
    "(N - N)",
    "(g * 8 + t)",
    "(N * 2 + 1)",
    "(N % 9)",
    "(N / 2)",
    "N.min(x.len())",
    "N.min(x.len() - 1)",
];

const NUMBERS: [&str; 6] = ["a", "b", "t", "g", "r", "size"];

/// `I` is an index. Each kernel has one of these in turn, and one at random.
const STATEMENTS: [&str; KERNELS] = [
    "sum += x[I];",
    "sum += grid[[I, I]];",
    "sum += (100 / I) as u64;",
    "let at = I; if at <= b { sum += x[at]; }",
    "let at = I; if at > a { sum += x[at - 1]; }",
    "if g < x.len() / 8 { sum += x[g * 8 + t + a / 8]; }",
    "for k in (0..x.len()).step_by(4) { sum += x[k + t % 4]; }",
    "for k in 0..a * 1000 { if k >= b { break; } sum += x[k + N]; }",
    "let mut d = a; while d > 0 { if t < d { sum += x[t + d]; } d /= 2; }",
    "for k in 0..a { sum = sum * 3 + x[x[k + t] as usize]; }",
    "for k in b..a + N { sum = sum * 3 + grid[[t % 2, k]]; }",
    "sum += [3_u64, 1, 4, 1, 5, 9, 2, 6][I];",
];

/// These come between and after a launch's statements, so that some waits follow a check and some do not.
const WAITS: [&str; 7] = [
    "block.sync().await;",
    "sum += block.warp().shuffle_down(sum, 1).await;",
    "for _ in 0..a % 3 { block.sync().await; sum += scratch[(t + b) % 9]; }",
    "sum += block.warp().shuffle_up(sum, 2).await; block.sync().await;",
    "for k in block.partition(a) { sum += scratch[k]; } block.sync().await;",
    "sum += tile[[g + a / 2, t + b / 2]]; block.sync().await;",
    "block.sync().await; for k in 0..b { sum = sum * 3 + tile[[k / 2, t + k]]; }",
];

fn fill(random: &mut Rng, form: &str) -> String {
    let part = |symbol| match symbol {
        'I' => {
            let index = INDICES[random.usize(..INDICES.len())];
            fill(random, index)
        }
        'N' => NUMBERS[random.usize(..NUMBERS.len())].to_owned(),
        other => other.to_string(),
    };
    form.chars().map(part).collect()
}

pub fn kernels(mut random: Rng) -> String {
    let kernel = |at: usize| {
        let other = STATEMENTS[random.usize(..KERNELS)];
        let [first, second] = [STATEMENTS[at], other].map(|it| fill(&mut random, it));
        let [between, after] = [(); 2].map(|()| WAITS[random.usize(..WAITS.len())]);
        let (head, body, run) = if random.u8(..3) == 0 {
            let body = format!(
                "let (r, size) = (i.index(), out.len()); let (t, g) = (r % 8, r / 8); {first} {second}"
            );
            ("fn proof_AT(i: Point", body, "flow.parallel_for(8 * groups, work)")
        } else {
            let body = format!(
                "let (block, r, size) = (th.inner(), th.rank(), th.size());
                let (t, g, scratch) = (block.rank(), th.rank_at(0), block.member_scratch::<u64>());
                let tile = block.dynamic_scratch::<u64, 2>();
                for k in block.partition(tile.shape()) {{ tile[k] = (k.coords()[0] * 50 + k.coords()[1]) as u64; }}
                scratch[t] = r as u64;
                block.sync().await;
                {first} {between} {second} {after}"
            );
            let head = "async fn proof_AT(th: thread_hierarchy![par(_), con(8)]";
            (head, body, "flow.launch(work.widths([groups]).dynamic_scratch([a + 1, 19 - b]))")
        };
        format!(
            "#[kernel] {head}, a: usize, b: usize, x: View<u64>, grid: View<u64, 2>, out: Shared<u64>) {{
                let mut sum = 0_u64;
                {body}
                out[r] = sum;
            }}
            #[test] #[ignore = \"needs a GPU, or `scripts/test-all cuda`\"]
            fn generated_AT() {{
                compare({body:?}, |flow, place, &Case {{ a, b, groups, ref x, ref grid }}, out| {{
                    let work = proof_AT(a, b, x, grid, out.write()).on(place);
                    {run}
                }});
            }}\n"
        )
        .replace("_AT", &format!("_{at}"))
    };
    (0..KERNELS).map(kernel).collect()
}
