//! Each mistake ends the job, with a line that names it.

use crate::run;
use shmem::*;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

#[track_caller]
fn ends(settings: &[(&str, &str)], words: &[&str], body: fn(&Shmem, usize) -> Outcome) {
    let job = catch_unwind(|| run(3, settings, |shmem| body(shmem, shmem.my_pe())));
    // The PEs of this test's later jobs pass over this one.
    if std::env::var_os("PMI_RANK").is_none() {
        let message = *job.expect_err("the job succeeded").downcast::<String>().unwrap();
        let lines: Vec<_> = message.lines().collect();
        assert!(lines.len() == 2 && lines[1].starts_with("farside: PE "), "{message}");
        assert!(words.iter().all(|word| lines[1].contains(word)), "no {words:?} in {message}");
    }
}

macro_rules! mistakes {
    ($list:ident: $($name:ident $words:tt $body:expr;)*) => {
        mistakes!($($name $words $body;)*);

        fn $list(settings: &[(&str, &str)]) {
            $(ends(settings, &$words, $body);)*
        }
    };
    ($($name:ident $words:tt $body:expr;)*) => {$(
        #[test]
        fn $name() {
            ends(&[], &$words, $body);
        }
    )*};
}

fn done<T>(_: T) -> Outcome {
    Ok(())
}

const HERE: &str = "rust/mistakes.rs:";

mistakes! { disagreements:
    pes_disagree_on_length ["disagree", "allocates 8 of u64", "allocates 9 of u64", HERE] |shmem, me| {
        done(shmem.alloc::<u64, Shared>(8 + me / 2)?)
    };
    pes_disagree_on_which_array_changes_mode ["disagree", "at heap offset 0 Private"] |shmem, me| {
        let mut arrays = vec![shmem.alloc::<u8, Shared>(1)?, shmem.alloc(1)?];
        done(arrays.remove(me / 2).into_mode::<Private>(shmem))
    };
    pes_disagree_on_a_reductions_length ["disagree", "8000 bytes", "16000 bytes"] |shmem, me| {
        shmem.reduce_in_place(&mut vec![0_u64; 1000 + me / 2 * 1000], Sum);
        Ok(())
    };
    a_pe_finishes_early ["disagree", "has finished", "allocates 1 of u8"] |shmem, me| {
        if me == 1 { Ok(()) } else { done(shmem.alloc::<u8, Shared>(1)?) }
    };
}

#[test]
fn disagreements_end_a_job_that_spans_nodes() {
    // Two PEs to a node, so that the collectives have both their levels.
    farside_tests::routes("ucx").get(1).inspect(|route| disagreements(*route));
}

mistakes! {
    pes_disagree_on_type ["disagree", "8 of u64", "8 of f64"] |shmem, me| {
        if me == 0 { done(shmem.alloc::<u64, Shared>(8)?) } else { done(shmem.alloc::<f64, Shared>(8)?) }
    };
    pes_disagree_on_the_first_mode ["disagree", "in Shared mode", "in Private mode"] |shmem, me| {
        if me == 0 { done(shmem.alloc::<u8, Shared>(8)?) } else { done(shmem.alloc::<u8, Private>(8)?) }
    };
    pes_disagree_on_alignment ["disagree", "aligned to 256", "aligned to 512"] |shmem, me| {
        done(shmem.alloc_aligned::<u8, Shared>(8, 256 << (me / 2))?)
    };
    only_one_pe_asks_for_too_much ["disagree", "allocates 1 of"] |shmem, me| {
        done(shmem.alloc::<u8, Shared>(if me == 0 { usize::MAX } else { 1 }))
    };
    pes_disagree_on_the_new_mode ["disagree", "0 Frozen", "0 Private"] |shmem, me| {
        let data = shmem.alloc::<u8, Shared>(1)?;
        if me == 0 { done(data.into_mode::<Frozen>(shmem)) } else { done(data.into_mode::<Private>(shmem)) }
    };
    pes_disagree_on_order ["disagree", "LockWord", "of u64"] |shmem, me| {
        let (lock, word) = (|| shmem.alloc_lock(), || shmem.alloc::<u64, Atomic>(1));
        if me == 0 { done((lock(), word())) } else { done((word(), lock())) }
    };
    one_pe_skips_a_change_of_mode ["disagree", "a barrier"] |shmem, me| {
        let data = shmem.alloc::<u8, Shared>(1)?;
        if me == 0 {
            done(data.into_mode::<Private>(shmem))?;
        }
        shmem.barrier();
        Ok(())
    };
    pes_disagree_on_distribution ["disagree", "as Block", "as Cyclic"] |shmem, me| {
        done(DistArray::<u8>::new(shmem, 9, [Distribution::Block, Distribution::Cyclic][me / 2])?)
    };
    pes_disagree_on_a_split ["disagree", "splits by"] |shmem, me| done(shmem.split_2d(1 + me / 2));
    pes_disagree_on_the_root ["disagree", "from root 0", "from root 1"] |shmem, me| {
        shmem.broadcast(&mut [0_u8; 1000], me / 2);
        Ok(())
    };
    pes_disagree_on_strides_that_span_the_same_source ["disagree", "count: 100,", "count: 200,"] |shmem, me| {
        let [count, block, source] = [[100, 2, 2], [200, 1, 1]][me / 2];
        let strides = Strides { count, block, source, dest: 4 };
        shmem.all_to_all_strided(&[1_u64; 600], &mut vec![0; 12 * count], strides);
        Ok(())
    };
    a_gather_cannot_pass_for_the_lengths_of_a_collect ["disagree", "a gather of 24 bytes"] |shmem, me| {
        if me == 0 {
            shmem.all_gather(&[1_usize << 40], &mut [0; 3]);
        }
        done(shmem.collect(&[0_u8]))
    };

    an_index_is_out_of_range ["index 4 is out of range for 4 elements", HERE] |shmem, _| {
        done(shmem.alloc::<u8, Shared>(4)?.on(0).read(4))
    };
    a_range_wraps_around ["2 elements from index 18446744073709551615", HERE] |shmem, _| {
        shmem.alloc::<u8, Shared>(4)?.on(0).put(usize::MAX, &[1, 2]);
        Ok(())
    };
    an_atomic_is_out_of_range ["index 1 is out of range", HERE] |shmem, _| {
        done(shmem.alloc::<u64, Atomic>(1)?.on(0).fetch_add(1, 1))
    };
    a_wait_is_out_of_range ["index 1 is out of range", HERE] |shmem, _| {
        done(shmem.alloc::<u64, Atomic>(1)?.wait_until(1, Cmp::Eq, 0))
    };
    a_signal_is_out_of_range ["index 3 is out of range", HERE] |shmem, _| {
        let (data, signals) = (shmem.alloc::<u8, Shared>(9)?, shmem.alloc(1)?);
        data.on(0).put_signal(0, &[1], &signals, Signal::Set { index: 3, value: 1 });
        Ok(())
    };
    a_stride_overflows ["out of range for 9", HERE] |shmem, _| {
        let strides = Strides { count: 3, block: 1, source: 1, dest: 1 << 63 };
        shmem.alloc::<u16, Shared>(9)?.on(0).put_strided(0, &[1; 3], strides);
        Ok(())
    };
    a_strided_buffer_is_short ["5 elements from index 0 are out of range for 4", HERE] |shmem, _| {
        let strides = Strides { count: 3, block: 1, source: 1, dest: 2 };
        shmem.alloc::<u16, Shared>(9)?.on(0).get_strided(0, &mut [0; 4], strides);
        Ok(())
    };
    a_part_lies_outside_its_landing ["out of range for 4", HERE] |_, _| {
        done(Landing::from(&mut [0_u8; 4]).part(3..5))
    };
    a_global_index_names_padding ["index 4 is out of range for 4", HERE] |shmem, _| {
        done(DistArray::<u8>::new(shmem, 4, Distribution::Block)?.gather(&[0, 4]))
    };
    a_pe_is_out_of_range ["PE 3 is out of range", HERE] |shmem, _| {
        done(shmem.alloc::<u8, Shared>(4)?.on(3))
    };
    a_pe_is_outside_the_contexts_team ["PE 1 is out of range", "team has PEs 0 to 0", HERE] |shmem, _| {
        done(shmem.alloc::<u8, Shared>(4)?.via(&shmem.split_2d(1)?.0.create_context(), 1))
    };
    a_destination_is_short ["has 2 elements, and must have 3", HERE] |shmem, _| {
        shmem.all_gather(&[1_u8], &mut [0; 2]);
        Ok(())
    };
    a_scope_is_of_another_context ["another context", HERE] |shmem, _| {
        let (data, context) = (shmem.alloc::<u8, Shared>(1)?, shmem.create_context());
        shmem.scope(|scope| data.via(&context, 0).put_nbi(scope, 0, &[1]));
        Ok(())
    };
    a_reduction_calls_a_collective_of_its_team ["the team that is reducing", HERE] |shmem, _| {
        done(shmem.reduce_value(1, |a: u8, _| shmem.reduce_value(a, Sum)))
    };
    a_job_is_started_inside_a_job ["already running", HERE] |_, _| {
        Shmem::run(1, |_| Ok(()));
        Ok(())
    };

    the_body_returns_an_error ["PE 2: ", "no input"] |_, me| {
        if me == 2 { Err("no input".into()) } else { Ok(()) }
    };
    another_thread_panics ["PE 1: ", "panicked: bad 7", HERE] |_, me| {
        done(std::thread::spawn(move || assert!(me != 1, "bad {}", 7)).join())
    };
    a_reduction_panics ["panicked: no sum", HERE] |shmem, _| {
        done(catch_unwind(AssertUnwindSafe(|| shmem.reduce_value(1, |_: u8, _| panic!("no sum")))))
    };
    a_reduction_unwinds_past_the_hook ["a collective call", "unwinding"] |shmem, _| {
        let reduce = || shmem.reduce_value(1, |_: u8, _| resume_unwind(Box::new(())));
        done(catch_unwind(AssertUnwindSafe(reduce)))
    };
    a_scope_unwinds_past_the_hook ["a scope", "unwinding"] |shmem, _| {
        std::panic::set_hook(Box::new(|_| ()));
        done(catch_unwind(AssertUnwindSafe(|| shmem.scope(|_| panic!()))))
    };
    the_body_unwinds_past_the_hook ["Shmem::run", "unwinding"] |_, _| resume_unwind(Box::new(()));
}

#[test]
#[should_panic(expected = "panicked: PE 1 is unhappy")]
fn a_test_fails_with_the_panic_of_its_pe() {
    Shmem::run(2, |shmem| if shmem.my_pe() == 1 { panic!("PE 1 is unhappy") } else { Ok(()) });
}

#[test]
#[should_panic(expected = "without reaching this call")]
fn pes_that_never_reach_the_call_are_no_success() {
    if std::env::var_os("PMI_RANK").is_some() {
        std::process::exit(0);
    }
    Shmem::run(2, |_| Ok(()));
}

#[test]
#[should_panic(expected = "a job needs at least 1")]
fn a_job_of_no_pes_is_refused() {
    Shmem::run(0, |_| Ok(()));
}
