//! Functions and statements.

use std::collections::HashSet;

use super::expressions::{Writer, function_name};
use super::frames::{Frame, frame_name, has_wait, is_wait};
use super::names::Names;
use super::unrolling::{Checks, climbs_a_tree, unrolled_turns};
use crate::ir::{Costs, Expr, Op, Program, Statement};

pub(super) fn function(
    program: &Program,
    costs: &Costs,
    index: usize,
    names: &mut Names,
) -> String {
    let (function, frame) = (&program.functions[index], &Frame::of(program, index));
    let writer = Writer { program, function, frame, names };
    let (text, jumps) = Default::default();
    let mut lines = Lines { writer, costs, text, depth: 0, innermost: None, jumps, waits: 0 };
    if function.suspends {
        return lines.resumable(index);
    }
    let parameters = function.parameters.iter().map(|&at| format!(", {}", lines.declaration(at)));
    let parameters: String = parameters.collect();
    let result = if function.result.is_unit() {
        "void".to_owned()
    } else {
        lines.writer.names.of(&function.result)
    };
    let name = function_name(program, index);
    lines.open(format!("STF_INLINE {result} {name}(stf::Thread& thread{parameters})"));
    lines.block(&function.body);
    lines.close();
    lines.text + "\n"
}

pub(super) struct Lines<'a> {
    pub writer: Writer<'a>,
    pub costs: &'a Costs,
    text: String,
    depth: usize,
    /// The loop that a plain `break` leaves.
    pub innermost: Option<usize>,
    /// The labels that a `goto` names.
    jumps: HashSet<String>,
    waits: usize,
}

impl Lines<'_> {
    fn resumable(mut self, index: usize) -> String {
        let Writer { program, function, frame, .. } = self.writer;
        self.depth = 1;
        self.block(&function.body);
        let jump = |wait| format!("    if (frame.resume == {wait}) goto resume_{wait};\n");
        format!(
            "{}STF_INLINE bool {}(stf::Thread& thread, {}& frame) {{\n{}{}    return true;\n}}\n\n",
            frame.definition(program, index, self.writer.names),
            function_name(program, index),
            frame_name(program, index),
            String::from_iter((1..=self.waits).map(jump)),
            self.text
        )
    }

    /// Returns where the result is afterwards.
    fn wait(&mut self, value: &Expr) -> String {
        self.waits += 1;
        let (note, label) =
            (format!("frame.resume = {};", self.waits), format!("resume_{}:;", self.waits));
        let Op::Call(index) = value.op else {
            let request = self.writer.expression(value) + ";";
            [request, note, "return false;".to_owned(), label].iter().for_each(|it| self.line(it));
            return String::new();
        };
        let (program, frame) = (self.writer.program, format!("frame.callee{index}"));
        let callee = &program.functions[index];
        for (&parameter, argument) in callee.parameters.iter().zip(&value.operands) {
            let argument = self.writer.expression(argument);
            self.line(format!("{frame}.{} = {argument};", Writer::own_name(callee, parameter)));
        }
        let call = format!("fn::{}(thread, {frame})", function_name(program, index));
        let lines =
            [format!("{frame}.resume = 0;"), note, label, format!("if (!{call}) return false;")];
        lines.iter().for_each(|it| self.line(it));
        frame + ".result"
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text += &format!("{}{}\n", "    ".repeat(self.depth), line.as_ref());
    }

    pub fn open(&mut self, head: impl AsRef<str>) {
        self.line(format!("{} {{", head.as_ref()).trim_start());
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    pub fn otherwise(&mut self) {
        self.depth -= 1;
        self.open("} else");
    }

    pub fn declaration(&mut self, variable: usize) -> String {
        if self.writer.frame.variables.contains(&variable) {
            return self.writer.variable(variable);
        }
        let ty = self.writer.names.of(&self.writer.function.variables[variable].ty);
        format!("{ty} {}", self.writer.variable(variable))
    }

    pub fn block(&mut self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        let Writer { program, function, frame, .. } = self.writer;
        let line = match statement {
            Statement::Let(variable, None) if frame.variables.contains(variable) => return,
            Statement::Let(variable, Some(value)) if is_wait(program, value) => {
                let result = self.wait(value);
                format!("{} = {result}", self.declaration(*variable))
            }
            Statement::Evaluate(value) if is_wait(program, value) => return drop(self.wait(value)),
            Statement::Return(value) if function.suspends => {
                let result = value.as_ref().map(|value| self.writer.expression(value));
                result.into_iter().for_each(|it| self.line(format!("frame.result = {it};")));
                "return true".to_owned()
            }
            Statement::Let(variable, None) => self.declaration(*variable),
            Statement::Let(variable, Some(value)) => {
                format!("{} = {}", self.declaration(*variable), self.writer.expression(value))
            }
            Statement::Assign(place, value) => {
                format!("{} = {}", self.writer.place(place), self.writer.expression(value))
            }
            Statement::Evaluate(value) => self.writer.expression(value),
            Statement::Return(None) => "return".to_owned(),
            Statement::Return(Some(value)) => format!("return {}", self.writer.expression(value)),
            Statement::Break(label) => self.jump("break", *label),
            Statement::Continue(label) => self.jump("continue", *label),
            Statement::If(condition, yes, no) if yes.is_empty() => {
                let condition = self.writer.operand(condition);
                return self.branch(&format!("!{condition}"), no, yes);
            }
            Statement::If(condition, yes, no) => {
                let condition = self.writer.expression(condition);
                return self.branch(&condition, yes, no);
            }
            Statement::Labelled { label, body } => {
                self.open("");
                self.block(body);
                self.close();
                return self.land("break", *label);
            }
            Statement::Loop { label, idle_site: Some(site), body, .. } => {
                self.open(format!("for (stf::Spin spin;; spin.idle(thread, {}))", site + 1));
                return self.loop_body(*label, body);
            }
            Statement::Loop { label, polls: true, body, .. } if !has_wait(program, body) => {
                self.open("for (stf::Spin spin;; spin.poll(thread.task))");
                return self.loop_body(*label, body);
            }
            Statement::Loop { label, body, .. } => {
                let (condition, body) = match &body[..] {
                    [Statement::If(condition, yes, no), rest @ ..]
                        if yes.is_empty()
                            && matches!(no[..], [Statement::Break(to)] if to == *label) =>
                    {
                        if climbs_a_tree(condition, rest, self.costs.of_block(rest))
                            && !function.suspends
                        {
                            self.line("#pragma unroll");
                        }
                        (self.writer.expression(condition), rest)
                    }
                    all => ("true".to_owned(), all),
                };
                self.open(format!("while ({condition})"));
                return self.loop_body(*label, body);
            }
            Statement::For { label, item, over, version: Some(version), body } => {
                return self.versions(*label, *item, over, version, body);
            }
            Statement::For { label, item, over, body, .. } => {
                return self.for_loop(*label, *item, over, Checks::AsWritten, body);
            }
        };
        self.line(line + ";");
    }

    pub fn for_loop(
        &mut self,
        label: usize,
        item: usize,
        over: &Expr,
        checks: Checks,
        body: &[Statement],
    ) {
        let waits = has_wait(self.writer.program, body);
        let turns = unrolled_turns(over, checks, body, self.costs.of_block(body));
        if let Some(turns) = turns.filter(|_| !waits) {
            self.line(format!("#pragma unroll {turns}"));
        }
        let (over, item) = (self.writer.expression(over), self.declaration(item));
        let (ty, owner) = if waits { ("", "frame.") } else { ("auto ", "") };
        let it = format!("{owner}loop{label}");
        self.open(format!(
            "for ({ty}{it} = stf::iterate({over}); {it}.has_item(); {it}.advance())"
        ));
        self.line(format!("{item} = {it}.item();"));
        self.loop_body(label, body);
    }

    fn branch(&mut self, condition: &str, yes: &[Statement], no: &[Statement]) {
        self.open(format!("if ({condition})"));
        self.block(yes);
        if !no.is_empty() {
            self.otherwise();
            self.block(no);
        }
        self.close();
    }

    pub fn loop_body(&mut self, label: usize, body: &[Statement]) {
        // A `goto` may not pass a declaration, so the body then needs a scope of its own.
        let is_scoped = is_continued_from_within(label, body, false);
        let outer = self.innermost.replace(label);
        if is_scoped {
            self.open("");
        }
        self.block(body);
        if is_scoped {
            self.close();
        }
        self.innermost = outer;
        self.land("continue", label);
        self.close();
        self.land("break", label);
    }

    fn jump(&mut self, keyword: &str, label: usize) -> String {
        if self.innermost == Some(label) {
            return keyword.to_owned();
        }
        self.jumps.insert(format!("{keyword}_{label}"));
        format!("goto {keyword}_{label}")
    }

    pub fn land(&mut self, keyword: &str, label: usize) {
        if let Some(label) = self.jumps.take(&format!("{keyword}_{label}")) {
            self.line(label + ":;");
        }
    }
}

fn is_continued_from_within(label: usize, block: &[Statement], is_inner_loop: bool) -> bool {
    let search = |block, is_inner_loop| is_continued_from_within(label, block, is_inner_loop);
    block.iter().any(|statement| match statement {
        Statement::Continue(target) => is_inner_loop && *target == label,
        Statement::If(_, yes, no) => search(yes, is_inner_loop) || search(no, is_inner_loop),
        Statement::Labelled { body, .. } => search(body, is_inner_loop),
        Statement::Loop { body, .. } | Statement::For { body, .. } => search(body, true),
        _ => false,
    })
}
