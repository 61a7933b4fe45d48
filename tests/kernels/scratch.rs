//! What scratch memory holds before a kernel writes it.

use stf_core::prelude::*;

use crate::common::everywhere;
use crate::output;

#[test]
fn scratch_memory_never_shows_an_earlier_task() {
    /// Notes what both kinds of scratch memory hold, and then leaves something else there.
    #[kernel]
    async fn peek(th: thread_hierarchy![con(2), con(3)], out: Shared<[u8; 2]>) {
        let block = th.inner();
        let (of_grid, of_block) = (th.scratch::<u8, 6>(), block.member_scratch::<u8>());
        out[th.rank()] = [of_grid[th.rank()], of_block[block.rank()]];
        (of_grid[th.rank()], of_block[block.rank()]) = (9, 9);
        block.sync().await;
    }
    everywhere(|flow| {
        for _ in 0..6 {
            assert_eq!(output(flow, 6, |out| flow.launch(peek(out.rw())))?, [[0; 2]; 6]);
        }
        Ok(())
    });
}
