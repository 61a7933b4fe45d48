//! Random kernels over points, for `kernels/interior.rs`. Some indices can be proved for a part of
//! the shape, and others only look as if they could.

use fastrand::Rng;

/// In the forms below, `I` is an index as an `i64`, `N` a number that all points share, and `S` a
/// statement. The kernel has the coordinates `y` and `x`, the numbers `a`, `b` and `c`, and the item
/// `k` of the innermost loop.
const INDICES: [&str; 42] = [
    "x",
    "x",
    "x",
    "y",
    "y",
    "k",
    "N",
    "(x + k)",
    "(y - k)",
    "(I + N)",
    "(I + N)",
    "(I - 1)",
    "(N - I)",
    "(I + I)",
    "(I * N)",
    "(-I)",
    "(I / 2)",
    "(I >> 1)",
    "(I << 1)",
    "(I & 7)",
    "(I ^ N)",
    "(I | 3)",
    "(!I)",
    "(N << I)",
    "(I - N).abs()",
    "(I as usize).div_ceil(4) as i64",
    "(I % 9)",
    "I.rem_euclid(width)",
    "I.div_euclid(3)",
    "I.min(width - 1).max(0)",
    "I.clamp(1, 8)",
    "((I as u8) * 3) as i64",
    "((I as u32) - 1) as i64",
    "((I as usize - 2) / 2) as i64",
    "(I as usize).saturating_sub(2) as i64",
    "(I as i8) as i64",
    "(if I < I { I } else { N })",
    "STEPS[(I & 3) as usize]",
    "shifted(I, N)",
    "moving",
    "lent",
    "pair[(I & 1) as usize]",
];

const NUMBERS: [&str; 6] = ["a", "b", "c", "const { 1_i64 }", "const { 2_i64 }", "width"];

const STATEMENTS: [&str; 31] = [
    "sum = sum * 31 + grid[[I, I]];",
    "sum = sum * 31 + grid[[y, I]];",
    "sum = sum * 31 + grid[i.offset([N, N])];",
    "sum = sum * 31 + line[I as usize];",
    "sum = sum * 31 + line[(y * width + I) as usize];",
    "sum = sum * 31 + read(grid, [I, x]);",
    "sum = sum * 31 + grid.row([y])[[I]] + grid.column([x])[[I]];",
    "sum = sum * 31 + line.slice(N..I + 4)[[I]];",
    "sum = sum * 31 + (if I > 3 { line } else { short })[[I]];",
    "sum = sum * 31 + line[(grid[i] % 50) as usize];",
    "{ let at = I; if at >= 0 && at < width { sum += grid[[y, at]]; } }",
    "{ let at = I; if at < 1 || width <= at { sum += 1; } else { sum += grid[[y, at - 1]]; } }",
    "{ let at = I; if at != 5 { sum += short[[at]]; } }",
    "if I > I { S } else { S }",
    "if I == N { return; }",
    "for k in -1..=1_i64 { S }",
    "for k in 0..N.min(5) { S moving += 1; }",
    "for k in (I.max(-3)..I.min(6)).rev() { S if sum % 5 == 0 { break; } }",
    "for k in STEPS { S }",
    "{ let mut k = 0; while k < I.min(4) { S k += 1; } }",
    "{ let mut view = line; sum += peek(&view[{ view = short; I as usize }]); }",
    "sum += line[[moving + { moving = I; 1 }]] + short[[moving]];",
    "sum += match moving { at if at < 0 || at > 11 => 1, _ if { moving = I; false } => 2, at => short[[at]] };",
    "{ let mut at = I; sum += read_and_move(short, &mut at, N); }",
    "for k in 0..3_i64 { if I == k { continue; } S }",
    "for k in N.max(-3)..N.min(2) { moving = k; S }",
    "moving = I;",
    "advance(&mut lent);",
    "pair[(I & 1) as usize] = I;",
    "assert!(I != 11, \"eleven\");",
    "{ let (mut rest, by) = (sum % 4096, I as u64); while rest > 3 && rest != by { rest = rest * 3 / 4; sum += rest; } }",
];

/// The forms for one letter, and how many at their start hold no other statement or index.
pub type Rule = (char, &'static [&'static str], usize);

const RULES: [Rule; 3] =
    [('I', &INDICES, 9), ('N', &NUMBERS, NUMBERS.len()), ('S', &STATEMENTS, 10)];

pub fn fill(random: &mut Rng, rules: &[Rule], form: &str, depth: u32) -> String {
    let (mut text, mut symbols) = (String::new(), form.chars().peekable());
    while let Some(symbol) = symbols.next() {
        let is_in_word = text.ends_with(char::is_uppercase)
            || symbols.peek().is_some_and(|next| next.is_uppercase());
        let Some(&(_, forms, plain)) = rules.iter().find(|it| it.0 == symbol && !is_in_word) else {
            text.push(symbol);
            continue;
        };
        let forms = if depth == 0 { &forms[..plain] } else { forms };
        let (form, depth) = (forms[random.usize(..forms.len())], random.u32(..depth.max(1)));
        let part = fill(random, rules, form, depth);
        text += &if matches!(symbol, 'I' | 'N') { format!("({part})") } else { part };
    }
    text
}

pub fn kernels(mut random: Rng, count: usize) -> String {
    let body = |_| {
        let statements = random.usize(1..=3);
        let body = fill(&mut random, &RULES, &"S ".repeat(statements), 4);
        format!("let (mut moving, mut lent, mut pair) = (x, y, [x, a]); {body}")
    };
    with_comparisons((0..count).map(body))
}

/// A kernel around each body, and the function that tests them.
pub fn with_comparisons(bodies: impl Iterator<Item = String>) -> String {
    let (mut kernels, mut calls) = (String::new(), String::new());
    for (at, body) in bodies.enumerate() {
        kernels += &format!(
            "#[kernel] fn points_{at}(i: Point<2>, numbers: [i64; 3], arrays: Arrays, out: ViewMut<u64, 2>,
                total: Reduce<op::Add, f32>) {{
                let ([y, x], [a, b, c], Arrays {{ grid, line, short }}) = (i.coords(), numbers, arrays);
                let (k, width) = (0_i64, grid.extents()[1] as i64);
                let mut sum = 1_u64;
                {body}
                out[i] = sum;
                {}
            }}\n",
            if at % 2 == 0 { "total.combine(1.0 / (sum % 1000 + 1) as f32);" } else { "" }
        );
        calls += &format!(
            "if {at} == count {{ return Ok(()); }} compare({body:?}, &mut |numbers, arrays, out, total| points_{at}(numbers, arrays, out.rw(), total.write()), flows, seen)?;\n"
        );
    }
    format!(
        "{kernels} pub fn compare_all(count: usize, flows: &Flows, seen: &mut Seen) -> Result<()> {{ {calls} Ok(()) }}"
    )
}
