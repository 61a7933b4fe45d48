//! Prints and formatted failures.

use super::{Operand, Tracer, here};
use crate::ir::{Channel, Message, SiteKind, Type};

impl Tracer {
    #[track_caller]
    pub(crate) fn print_of(
        &self,
        channel: Channel,
        message: Message,
        values: &[Operand],
    ) -> Operand {
        let site = here(SiteKind::Print(channel, message));
        self.step(|state| {
            state.program.prints = true;
            state.at_site(site, "print", state.all(values), Type::tuple([]))
        })
    }

    #[track_caller]
    pub(crate) fn failure_of(&self, message: Message, values: &[Operand]) -> Operand {
        let site = here(SiteKind::Failure(message));
        self.step(|state| state.at_site(site, "assertion", state.all(values), Type::Never))
    }
}
