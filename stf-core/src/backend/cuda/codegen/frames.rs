//! Functions that suspend. Each keeps what it needs afterwards in a frame, returns `false` at a wait,
//! and jumps back there when it is called again.

use std::collections::BTreeSet;

use super::expressions::{Writer, function_name};
use super::names::Names;
use crate::ir::{Block, Expr, Op, Program, SiteKind, Statement};

pub(super) fn frame_name(program: &Program, function: usize) -> String {
    format!("Frame_{}", function_name(program, function))
}

/// Whether `value`, which is the whole value of a statement, may suspend.
pub(super) fn is_wait(program: &Program, value: &Expr) -> bool {
    match value.op {
        Op::Call(function) => program.functions[function].suspends,
        Op::Intrinsic { site: Some(site), .. } => program.sites[site].kind == SiteKind::Suspension,
        _ => false,
    }
}

pub(super) fn has_wait(program: &Program, block: &[Statement]) -> bool {
    block.iter().any(|statement| match statement {
        Statement::Let(_, Some(value)) | Statement::Evaluate(value) => is_wait(program, value),
        Statement::If(_, yes, no) => has_wait(program, yes) || has_wait(program, no),
        Statement::Loop { body, .. }
        | Statement::For { body, .. }
        | Statement::Labelled { body, .. } => has_wait(program, body),
        _ => false,
    })
}

/// A jump may pass no declaration, so this has the variables of every block that has a wait.
#[derive(Default)]
pub(super) struct Frame {
    pub variables: BTreeSet<usize>,
    /// The label of each `for` loop that has a wait, and what it goes through.
    loops: Vec<(usize, Expr)>,
    callees: BTreeSet<usize>,
}

impl Frame {
    /// The frame is empty unless the function suspends.
    pub fn of(program: &Program, function: usize) -> Self {
        let (function, mut frame) = (&program.functions[function], Self::default());
        if function.suspends {
            frame.variables.extend(&function.parameters);
            frame.gather(program, &function.body);
        }
        frame
    }

    fn gather(&mut self, program: &Program, block: &Block) {
        let waits = has_wait(program, block);
        for statement in block.iter().filter(|_| waits) {
            if let Statement::Let(_, Some(value)) | Statement::Evaluate(value) = statement
                && let (Op::Call(callee), true) = (&value.op, is_wait(program, value))
            {
                self.callees.insert(*callee);
            }
            match statement {
                Statement::Let(variable, _) => _ = self.variables.insert(*variable),
                Statement::If(_, yes, no) => {
                    [yes, no].iter().for_each(|it| self.gather(program, it))
                }
                Statement::For { label, item, over, body, .. } if has_wait(program, body) => {
                    self.variables.insert(*item);
                    self.loops.push((*label, over.clone()));
                    self.gather(program, body);
                }
                Statement::Loop { body, .. } | Statement::Labelled { body, .. } => {
                    self.gather(program, body);
                }
                _ => {}
            }
        }
    }

    pub fn definition(&self, program: &Program, index: usize, names: &mut Names) -> String {
        let function = &program.functions[index];
        let mut fields = vec!["u32 resume;".to_owned()];
        fields.extend(function.has_result().then(|| names.of(&function.result) + " result;"));
        for &variable in &self.variables {
            let ty = names.of(&function.variables[variable].ty);
            fields.push(format!("{ty} {};", Writer::own_name(function, variable)));
        }
        for (label, over) in &self.loops {
            fields.push(format!("stf::Iterator<{}> loop{label};", names.of(&over.ty)));
        }
        let callee = |&callee: &usize| format!("{} callee{callee};", frame_name(program, callee));
        let callees = Vec::from_iter(self.callees.iter().map(callee)).join(" ");
        fields.extend((!callees.is_empty()).then(|| format!("union {{ {callees} }};")));
        format!("struct {} {{\n    {}\n}};\n\n", frame_name(program, index), fields.join("\n    "))
    }
}
