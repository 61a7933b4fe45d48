//! Host tasks that share their loops among the workers.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use stf_core::prelude::*;
use stf_core::{Choice, ColumnMajor, ErrorKind, Flat, Machine};

use crate::common::{cpu_settings, eagerly, everywhere, everywhere_and_on_ranks, expect_error};

#[test]
fn each_item_runs_once_and_a_plan_can_rebind_the_data() {
    everywhere_and_on_ranks(|flow| {
        let [x, y] = [0, 10].map(|first| flow.array([7, 3], vec![first; 21]).unwrap());
        let plan = flow.record(|| {
            flow.submit_parallel(Task::parallel(Flat(x.rw()), |workers, x| {
                workers.for_each(x.chunks_mut(2).zip(0..), |(chunk, number)| {
                    chunk.iter_mut().for_each(|value| *value += number);
                });
                workers.for_each(0..0, |_| panic!("there is no item"));
            }))
        })?;
        flow.run(&plan.repeat(2)?)?;
        flow.run(&plan.with(&x, &y)?)?;
        assert!(flow.wait(&x)?.into_iter().eq((0..21).map(|at| at / 2 * 2)));
        assert!(flow.wait(&y)?.into_iter().eq((0..21).map(|at| 10 + at / 2)));
        Ok(())
    });
}

#[test]
fn idle_workers_help() {
    eagerly(cpu_settings(1, 3), |flow| {
        let meet = Task::parallel((), |workers, ()| {
            let (threads, start) = (Mutex::new(HashSet::new()), Instant::now());
            workers.for_each(0..workers.count(), |_| {
                threads.lock().unwrap().insert(thread::current().id());
                while threads.lock().unwrap().len() < 3 {
                    assert!(start.elapsed() < Duration::from_secs(60), "no other worker has come");
                    thread::yield_now();
                }
            });
        });
        flow.submit_parallel(meet)?.wait()
    });
}

#[test]
fn the_earliest_panic_fails_the_task_and_poisons_its_output() {
    everywhere(|flow| {
        let x = flow.data(vec![0; 100]);
        let task = Task::parallel(x.rw(), |workers, _| {
            workers.for_each(0..100, |item| assert!(item % 40 != 39, "item {item} is bad"));
        });
        flow.submit_parallel(task.named("picky"))?;
        expect_error(flow.wait(&x), ErrorKind::Panic, &["`picky`", "item 39 is bad"]);
        Ok(())
    });
}

#[test]
fn it_cannot_block_or_go_to_a_gpu() {
    let idle = || Task::parallel((), |_, ()| ());
    let tried = Machine::h100s(1).dry_run(|flow| {
        expect_error(flow.submit_parallel(idle().blocking()), ErrorKind::Usage, &["`blocking`"]);
        let on_gpu = idle().on(flow.device(0)?);
        expect_error(flow.submit_parallel(on_gpu), ErrorKind::Mapping, &["cuda0"]);
        flow.submit_parallel(idle())
    });
    assert!(tried.unwrap().to_string().contains("task: host"));
}

#[test]
fn a_policy_chooses_among_the_cpu_devices() {
    static OFFERED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let last = |choice: &Choice<'_>| {
        OFFERED.lock().unwrap().extend(choice.candidates().iter().map(|it| it.place().to_string()));
        choice.candidates()[choice.candidates().len() - 1].place()
    };
    let machine = Machine::h100s(1).cpu_devices(2).placement(last);
    machine.dry_run(|flow| flow.submit_parallel(Task::parallel((), |_, ()| ()))).unwrap();
    assert_eq!(*OFFERED.lock().unwrap(), ["cpu0", "cpu1"]);
}

#[test]
fn a_flat_access_gives_the_elements_as_they_are_stored() {
    everywhere(|flow| {
        let (a, copy) =
            (flow.array(ColumnMajor([2, 2]), vec![1, 2, 3, 4])?, flow.unwritten([1, 2, 2]));
        flow.task((Flat(&a), Flat(copy.overwrite())), |(a, copy)| copy.copy_from_slice(a))?;
        flow.task(Flat(copy.write()), |copy| copy[3] = 0)?;
        assert_eq!(flow.take(copy)?, [1, 2, 3, 0]);
        Ok(())
    });
}
