//! A loop that has a version with fewer checks; see `ir/versioning`.

use super::statements::Lines;
use super::unrolling::{Checks, batch_size};
use crate::ir::{Expr, Statement, Version};

impl Lines<'_> {
    /// `checked` is the body as it was written.
    pub fn versions(
        &mut self,
        label: usize,
        item: usize,
        over: &Expr,
        version: &Version,
        checked: &[Statement],
    ) {
        let test = version.test.as_ref().map(|it| format!("if ({})", self.writer.expression(it)));
        if version.loads.is_empty() {
            self.open(test.as_deref().unwrap_or_default());
            self.for_loop(version.label, item, over, Checks::Dropped, &version.body);
            if test.is_some() {
                self.otherwise();
                self.for_loop(label, item, over, Checks::Kept, checked);
            }
            return self.close();
        }
        let (it, range) = (format!("loop{label}"), self.writer.expression(over));
        self.open("");
        self.line(format!("auto {it} = stf::iterate({range});"));
        self.open(test.as_deref().unwrap_or_default());
        let size = batch_size(over, version, self.costs.of_block(&version.body));
        self.batches(label, item, size, version);
        self.line(format!("goto break_{};", version.label));
        self.close();
        if !version.gathers.is_empty() {
            self.line(format!("checked_{label}:;"));
        }
        if test.is_some() || !version.gathers.is_empty() {
            let item = self.declaration(item);
            self.line("#pragma unroll 1");
            self.open(format!("for (; {it}.has_item(); {it}.advance())"));
            self.line(format!("{item} = {it}.item();"));
            self.loop_body(label, checked);
        }
        self.close();
        self.line(format!("break_{}:;", version.label));
    }

    /// A loop that makes the loads of `size` turns together, and then the rest of those turns. The
    /// outer loop is unrolled into code for whole batches, and for the shorter ones at the end.
    fn batches(&mut self, checked: usize, item: usize, size: usize, version: &Version) {
        let Version { loads, gathers, gather_tests, label, body, .. } = version;
        let (it, item) = (&format!("loop{checked}"), self.declaration(item));
        self.line(format!("u64 left = stf::turn_count({it});"));
        self.line("#pragma unroll");
        self.open("for (int is_last = 0; is_last < 2; is_last++)");
        self.open(format!("while (const u32 turns = stf::take_batch(left, {size}, is_last))"));
        for (variable, load) in loads.iter().chain(gathers) {
            let ty = self.writer.names.of(&load.ty);
            self.line(format!("{ty} batch{variable}[{size}] = {{}};"));
        }
        let assignments = |lines: &mut Self, loads: &[(usize, Expr)]| {
            let assignment = |(variable, load): &(usize, Expr)| {
                format!("batch{variable}[turn] = {};", lines.writer.expression(load))
            };
            Vec::from_iter(loads.iter().map(assignment))
        };
        let lines = assignments(self, loads);
        self.look_ahead(it, &item, size, &[], &lines);
        if !gathers.is_empty() {
            self.line("bool are_inside = true;");
            let test = |test| format!("are_inside &= {};", self.writer.expression(test));
            let lines = Vec::from_iter(gather_tests.iter().map(test));
            self.look_ahead(it, &item, size, loads, &lines);
            self.line(format!("if (!are_inside) goto checked_{checked};"));
            let lines = assignments(self, gathers);
            self.look_ahead(it, &item, size, loads, &lines);
        }
        self.line("#pragma unroll");
        self.open(format!("for (u32 turn = 0; turn < {size}; turn++, {it}.advance())"));
        self.line("if (turn == turns) break;");
        self.line(format!("{item} = {it}.item();"));
        self.name_loaded(loads);
        self.name_loaded(gathers);
        // A plain `break` would end only the batch, so all jumps go to labels.
        let outer = self.innermost.take();
        self.open("");
        self.block(body);
        self.close();
        self.innermost = outer;
        self.land("continue", *label);
        (0..3).for_each(|_| self.close());
    }

    /// Runs `lines` for each turn of the batch, which can use what has been `loaded` for it.
    fn look_ahead(
        &mut self,
        it: &str,
        item: &str,
        size: usize,
        loaded: &[(usize, Expr)],
        lines: &[String],
    ) {
        self.open("");
        self.line(format!("auto ahead = {it};"));
        self.line("#pragma unroll");
        self.open(format!("for (u32 turn = 0; turn < {size}; turn++, ahead.advance())"));
        self.line(format!("{item} = ahead.item();"));
        self.name_loaded(loaded);
        lines.iter().for_each(|line| self.line(format!("if (turn < turns) {line}")));
        self.close();
        self.close();
    }

    fn name_loaded(&mut self, loads: &[(usize, Expr)]) {
        for (variable, _) in loads {
            let declaration = self.declaration(*variable);
            self.line(format!("{declaration} = batch{variable}[turn];"));
        }
    }
}
