//! Spawning threads, and what they call.
//!
//! A wait is a statement of its own that gives no value, so that a back end can resume after it.

use super::{Entry, State, TRACE_BYTES, Tracer};
use crate::ir::code::Effect;
use crate::ir::{Callee, Expr, Op, Program, Site, SiteKind, Spawned, Type};

impl Tracer {
    /// Traces `roots` and all that they can spawn. More roots leave the numbers of these as they are.
    pub(crate) fn scope(roots: impl IntoIterator<Item = Callee>) -> Program {
        Self::with_stack_for(TRACE_BYTES, || Self::trace_scope(roots))
    }

    fn trace_scope(roots: impl IntoIterator<Item = Callee>) -> Program {
        let tracer = Self::default();
        let next = || {
            let state = tracer.0.borrow();
            state.callees.get(state.program.spawned.len()).cloned()
        };
        for root in roots {
            tracer.0.borrow_mut().number_of(&root);
            while let Some(Callee { key, trace, arguments }) = next() {
                let arguments = [vec![Type::DeviceThread], arguments].concat();
                let function = tracer.instance(trace, arguments, Entry::Other).function;
                let program = &mut tracer.0.borrow_mut().program;
                program.functions[function].suspends = true;
                program.spawned.push(Spawned { key, function });
            }
        }
        tracer.0.into_inner().program
    }
}

impl State {
    fn number_of(&mut self, callee: &Callee) -> usize {
        self.callees.iter().position(|known| known.key == callee.key).unwrap_or_else(|| {
            self.callees.push(callee.clone());
            self.callees.len() - 1
        })
    }

    /// A method of a thread, a child, a mutex or a condition variable.
    pub(super) fn thread_method(
        &mut self,
        name: &'static str,
        mut arguments: Vec<Expr>,
        result: Type,
        site: Site,
    ) -> Expr {
        match name {
            "spawn" | "call" => {
                let Type::Spawn(callee) = arguments[1].ty.clone() else { unreachable!("{name}") };
                arguments.push(Expr::constant(self.number_of(&callee) as u64, Type::USIZE));
                let child = self.act(site, "spawn", arguments, Type::Child);
                if name == "call" { self.join(site, child, result) } else { child }
            }
            "join" => self.join(site, arguments.remove(0), result),
            "yield_now" | "sleep_micros" | "sync" | "lock" | "wait" => {
                self.suspend(site, name, arguments)
            }
            "detach" | "unlock" | "notify_one" | "notify_all" | "mutex" | "condvar" => {
                self.act(site, name, arguments, result)
            }
            _ => Expr::apply(name, arguments, result),
        }
    }

    fn act(&mut self, site: Site, name: &'static str, operands: Vec<Expr>, ty: Type) -> Expr {
        self.at_site(Site { kind: SiteKind::Scheduler, ..site }, name, operands, ty)
    }

    fn suspend(&mut self, site: Site, name: &'static str, operands: Vec<Expr>) -> Expr {
        self.frame.suspends = true;
        self.at_site(Site { kind: SiteKind::Suspension, ..site }, name, operands, Type::tuple([]))
    }

    fn join(&mut self, site: Site, child: Expr, result: Type) -> Expr {
        self.suspend(site, "join", vec![child]);
        let thread = Expr::new(Op::Aggregate, Vec::new(), Type::DeviceThread);
        self.evaluate(Expr::apply("joined", vec![thread], result), Effect::Writes)
    }
}
