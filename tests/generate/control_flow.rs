//! Kernels with waits in random control flow, for `splitting.rs`. None has a race, and only the
//! reckless ones may diverge.

use fastrand::Rng;

const HIERARCHIES: [&str; 5] =
    ["par(_), con(_)", "par(_), con(96)", "con(_), con(_)", "par(_), con(5, 16)", "par(_), con(_)"];

/// Who is sure to come to a place together, or to agree on a value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Together {
    Thread,
    Warp,
    Block,
}
use Together::{Block, Thread, Warp};

#[derive(Clone)]
struct Scope {
    together: Together,
    /// Each with who agrees on it, and whether it is mutable.
    variables: Vec<(String, Together, bool)>,
    /// Each with who must jump together, and whether it is a loop's.
    labels: Vec<(String, Together, bool)>,
    depth: u32,
}

impl Scope {
    fn inner(&self, together: Together) -> Self {
        let together = if together < self.together { together } else { self.together };
        Self { together, depth: self.depth - 1, ..self.clone() }
    }
}

struct Generator {
    random: Rng,
    names: usize,
    is_reckless: bool,
    helper: Option<String>,
}

impl Generator {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("x{}", self.names)
    }

    fn may_wait(&mut self, scope: &Scope, among: Together) -> bool {
        scope.together >= among || (self.is_reckless && self.random.u8(..4) == 0)
    }

    /// In a form, `U` is a value that the block agrees on, `W` its warps, and `V` any.
    fn fill(&mut self, form: &str, scope: &Scope, depth: u32) -> String {
        let part = |symbol| match symbol {
            'U' => self.value(Block, scope, depth),
            'W' => self.value(Warp, scope, depth),
            'V' => self.value(Thread, scope, depth),
            other => other.to_string(),
        };
        form.chars().map(part).collect()
    }

    fn value(&mut self, agreed: Together, scope: &Scope, depth: u32) -> String {
        if depth == 0 || self.random.u8(..4) == 0 {
            let names = scope.variables.iter().filter(|it| it.1 >= agreed).map(|it| it.0.clone());
            let literal = format!("const {{ {}_usize }}", self.random.u8(..40));
            return self.random.choice(names.chain([literal]).collect::<Vec<_>>()).unwrap();
        }
        let mut forms = vec!["(# + #)", "(# * 3)", "(# ^ #)", "(# - U)", "(# % 7)", "(# / 2)"];
        forms.extend(["opaque(#)", "#.min(#)", "table[# % 64]", "(# as u8 as usize)"]);
        forms.push("(if U > 9 { # } else { # })");
        forms.push("(0..# % 4).map(|k| k * k).sum::<usize>()");
        forms.push("(# % 3 > 0).then_some(#).map_or(5, |k| k + 2)");
        if agreed == Thread {
            forms.extend([
                "local[V % 4]",
                "table[t % 64]",
                "table[t / 2 + 1]",
                "({ sum += 1; sum })",
            ]);
            forms.extend([
                "(if t >= 40 { table[t - 40] } else { sum })",
                "table[(t + 250) as u8 as usize % 64]",
            ]);
        }
        if self.may_wait(scope, Block) {
            forms.push("total(block, V).await");
        }
        if agreed < Block && self.may_wait(scope, Warp) {
            forms.extend(["warp.shuffle(V, 0).await", "(warp.ballot(V % 3 == 0).await as usize)"]);
            forms.extend((agreed == Thread).then_some("warp.shuffle_down(V, V % 40).await"));
        }
        let symbol = ["V", "W", "U"][agreed as usize];
        let form = self.random.choice(forms).unwrap().replace('#', symbol);
        self.fill(&form, scope, depth - 1)
    }

    fn condition(&mut self, scope: &Scope) -> (String, Together) {
        let (form, together) = match self.random.u8(..12) {
            0..=2 => ("U % 3 != 0", Block),
            3 => ("opaque(U) % 4 != 0", Block),
            4 => ("W % 2 == 0", Warp),
            5 => ("t < 32", Warp),
            6 => ("t < U % 100", Thread),
            7 => (
                ["t == U % 50", "U % 60 <= t", "t - U > 9", "(t as u8) + 200 < 230"]
                    [self.random.usize(..4)],
                Thread,
            ),
            8 => ("t > 3 && V % 2 == 0", Thread),
            _ => ("V % 3 != 0", Thread),
        };
        // The right side of `&&` is not for all.
        let scope =
            if form.contains('&') { &Scope { together: Thread, ..scope.clone() } } else { scope };
        (self.fill(form, scope, 1), together)
    }

    fn block(&mut self, mut scope: Scope) -> String {
        let count = self.random.usize(1..=scope.depth as usize + 2);
        (0..count).map(|_| self.statement(&mut scope)).collect()
    }

    fn statement(&mut self, scope: &mut Scope) -> String {
        let (name, agreed) = (self.name(), [Thread, Warp, Block, Block][self.random.usize(..4)]);
        let agreed = if agreed < scope.together { agreed } else { scope.together };
        let form = match self.random.u8(..if scope.depth == 0 { 9 } else { 19 }) {
            0 | 1 => {
                let (value, is_mutable) = (self.value(agreed, scope, 2), self.random.bool());
                scope.variables.push((name.clone(), agreed, is_mutable));
                return format!("let {}{name} = {value};\n", if is_mutable { "mut " } else { "" });
            }
            2 => {
                let can_change = |it: &&(_, Together, bool)| it.2 && it.1 <= scope.together;
                let targets: Vec<_> = scope.variables.iter().filter(can_change).collect();
                let &(ref target, agreed, _) = self.random.choice(targets).unwrap();
                return format!("{target} += {};\n", self.value(agreed, scope, 2));
            }
            3 | 4 if self.may_wait(scope, Block) => {
                "s[t] = V; block.sync().await;
                if t >= 3 { sum = sum * 31 + s[t - 3] + s[n % 2]; }
                block.sync().await;"
            }
            5 if self.helper.is_some() && self.may_wait(scope, Block) => {
                let (call, value) = (self.helper.clone().unwrap(), self.value(agreed, scope, 1));
                return self.fill(
                    &format!("sum ^= {call}(block, table, {value}, U, &mut local).await;"),
                    scope,
                    1,
                );
            }
            5 => "local[t % 4] ^= V;",
            8 => "visits += 1; sum += visits;",
            6 => "for i in block.partition(table.shape()) { sum = sum * 3 + table[i]; }",
            7 => {
                let may_take = |it: &&(_, Together, _)| self.is_reckless || it.1 <= scope.together;
                let Some((label, _, is_loop)) =
                    self.random.choice(Vec::from_iter(scope.labels.iter().filter(may_take)))
                else {
                    return String::new();
                };
                let jump = if *is_loop && self.random.bool() { "continue" } else { "break" };
                let jump = if label.is_empty() {
                    "return sum".to_owned()
                } else {
                    format!("{jump} '{label}")
                };
                let agreed = scope.labels.iter().find(|it| it.0 == *label).unwrap().1;
                return format!("if {} % 5 == 0 {{ {jump}; }}\n", self.value(agreed, scope, 1));
            }
            9..=11 => {
                let (condition, together) = self.condition(scope);
                let [yes, no] = [(); 2].map(|()| self.block(scope.inner(together)));
                let no =
                    if self.random.bool() { format!("else {{\n{no}}}") } else { String::new() };
                return format!("if {condition} {{\n{yes}}} {no}\n");
            }
            12 => {
                let subject = self.value(agreed, scope, 1);
                let [a, b] = [(); 2].map(|()| self.block(scope.inner(agreed)));
                return format!(
                    "sum += match {subject} % 4 {{ 0 => {{ {a} 1 }} 1 | 2 => 2, _ => {{ {b} t }} }};\n"
                );
            }
            17 | 18 => {
                let [test, item] = [(); 2].map(|()| self.value(agreed, scope, 1));
                let mut inner = scope.inner(agreed);
                inner.variables.push((name.clone(), agreed, false));
                let (some, none) = (self.block(inner), self.block(scope.inner(agreed)));
                let subject = format!("({test} % 3 > 0).then_some({item})");
                return match self.random.u8(..3) {
                    0 => {
                        format!("if let Some({name}) = {subject} {{\n{some}}} else {{\n{none}}}\n")
                    }
                    1 => format!(
                        "match {subject} {{ Some({name} @ 2..) => {{\n{some}}} _ => {{\n{none}}} }}\n"
                    ),
                    _ => format!(
                        "for {name} in (0..{test} % 4).rev().filter(|k| *k != 1) {{\n{some}}}\n"
                    ),
                };
            }
            13..=16 => return self.jump_target(name, agreed, scope),
            _ => "sum = sum * 31 + V;",
        };
        self.fill(form, scope, 2) + "\n"
    }

    fn jump_target(&mut self, name: String, agreed: Together, scope: &Scope) -> String {
        let (count, kind) = (self.value(agreed, scope, 1), self.random.u8(..4));
        let mut inner = scope.inner(agreed);
        inner.labels.push((name.clone(), agreed, kind < 3));
        inner.variables.extend((kind < 3).then(|| (name.clone(), agreed, false)));
        let body = self.block(inner);
        match kind {
            0 | 1 => format!("'{name}: for {name} in 0..{count} % 4 {{\n{body}}}\n"),
            2 => format!(
                "let mut {name} = {count} % 4; '{name}: while {name} > 0 {{ {name} -= 1;\n{body}}}\n"
            ),
            _ => format!("'{name}: {{\n{body}}}\n"),
        }
    }

    fn body(&mut self, parameters: &[(&str, Together)], depth: u32) -> String {
        let common = [("t", Thread), ("n", Block), ("(t / 32)", Warp)];
        let variables =
            common.iter().chain(parameters).map(|&(name, agreed)| (name.to_owned(), agreed, false));
        let variables = variables.chain([("sum".to_owned(), Thread, true)]).collect();
        let labels = Vec::from_iter(self.helper.is_none().then(|| (String::new(), Block, false)));
        let statements = self.block(Scope { together: Block, variables, labels, depth });
        "let (t, n, warp, s) = (block.rank(), block.size(), block.warp(), block.member_scratch::<usize>());
        let (mut sum, mut visits) = (t, 0);\n"
            .to_owned()
            + &statements
    }
}

pub fn kernels(random: Rng, count: usize) -> String {
    let mut generator = Generator { random, names: 0, is_reckless: false, helper: None };
    let kernel = |at: usize| {
        (generator.is_reckless, generator.helper) = (at % 7 == 6, None);
        let helper = generator.body(&[("any", Thread), ("seed", Block)], 2);
        generator.helper = Some(format!("helper_{at}"));
        let body = generator.body(&[("seed", Block), ("th.rank_at(0)", Block), ("x", Thread)], 3);
        let (hierarchy, is_reckless) = (HIERARCHIES[at % HIERARCHIES.len()], generator.is_reckless);
        let coords = if hierarchy.contains("5, 16") { "[_, x]" } else { "[x]" };
        let meet = if hierarchy.starts_with("con") { "th.sync().await;" } else { "" };
        let widths = hierarchy.matches('_').count();
        format!(
            "#[device] async fn helper_{at}(block: thread_hierarchy![.., con], table: View<usize>,
                any: usize, seed: usize, local: &mut [usize; 4]) -> usize {{ {helper} sum }}
            #[kernel(split)] async fn kernel_{at}(th: thread_hierarchy![{hierarchy}], seed: usize,
                table: View<usize>, out: Shared<usize>) {{
                let (block, mut local) = (th.inner(), [0_usize; 4]);
                let {coords} = block.coords();
                {meet} {body} {meet}
                out[th.rank()] = sum ^ local[0] ^ local[1] << 1 ^ local[2] << 2 ^ local[3] << 3;
            }}
            #[test] fn generated_{at}() {{
                compare({widths}, {is_reckless}, |seed, table, out| kernel_{at}(seed, table, out.write()));
            }}\n"
        )
    };
    (0..count).map(kernel).collect()
}
