//! Allocation, changes of mode, and when dropped things are reused.

use crate::{neighbours, run};
use shmem::*;

crate::checks!(
    an_early_put_survives_initialization,
    reused_memory_starts_as_zeros,
    a_change_of_mode_completes_every_context,
    an_array_stays_until_every_pe_has_dropped_it,
    puts_to_a_dropped_array_never_reach_its_successor,
    resizing_keeps_contents_and_alignment,
    racing_puts_give_a_mix_of_their_bytes,
    forgetting_is_harmless,
);

fn an_early_put_survives_initialization(shmem: &Shmem) -> Outcome {
    for len in [100, 3 << 20] {
        if shmem.my_pe() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let data = shmem.alloc_from::<u8, Shared>(&vec![1; len])?;
        data.on(neighbours(shmem).1).write(len - 1, 2);
        assert_eq!(data.into_mode::<Frozen>(shmem)[len - 2..], [1, 2]);
    }
    Ok(())
}

fn reused_memory_starts_as_zeros(shmem: &Shmem) -> Outcome {
    for len in [1000, 2 << 20] {
        for _ in 0..4 {
            let mut data = shmem.alloc::<u8, Private>(len)?;
            assert!(data[..] == vec![0; len]);
            data.fill(0xff);
        }
    }
    Ok(())
}

fn a_change_of_mode_completes_every_context(shmem: &Shmem) -> Outcome {
    let (data, right) = (shmem.alloc::<u32, Shared>(3000)?, neighbours(shmem).1);
    let [kept, forgotten] = [(); 2].map(|()| shmem.create_context());
    std::thread::scope(|threads| {
        for (first, context) in [&kept, &forgotten, shmem.context()].into_iter().enumerate() {
            let remote = data.via(context, right);
            threads.spawn(move || (first..3000).step_by(3).for_each(|i| remote.write(i, i as u32)));
        }
    });
    std::mem::forget(forgotten);
    assert!(data.into_mode::<Frozen>(shmem).iter().copied().eq(0..3000));
    Ok(())
}

fn an_array_stays_until_every_pe_has_dropped_it(shmem: &Shmem) -> Outcome {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    shmem.reclaim();
    let arrays = (0..pes).map(|index| shmem.alloc_from::<usize, Frozen>(&[index + 1; 500]));
    let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
    let place = arrays[0].as_ptr();
    // Each PE keeps a different one.
    let kept = arrays.swap_remove(me);
    drop(arrays);
    for _ in 0..3 {
        shmem.alloc::<usize, Private>(500)?.fill(0);
    }
    assert!((0..pes).all(|pe| kept.on(pe).to_vec() == [me + 1; 500]));
    drop(kept);
    shmem.reclaim();
    assert_eq!(shmem.alloc::<usize, Frozen>(500)?.as_ptr(), place);
    Ok(())
}

fn puts_to_a_dropped_array_never_reach_its_successor(shmem: &Shmem) -> Outcome {
    let context = shmem.create_context();
    for _ in 0..3 {
        let old = shmem.alloc::<u64, Shared>(1 << 17)?;
        (0..500).for_each(|index| old.via(&context, neighbours(shmem).1).write(index, 1));
        drop(old);
        let new = shmem.alloc::<u64, Frozen>(1 << 17)?;
        context.quiet();
        shmem.sync();
        assert_eq!(new[..500], [0; 500]);
    }
    Ok(())
}

fn resizing_keeps_contents_and_alignment(shmem: &Shmem) -> Outcome {
    let mut data = shmem.alloc_aligned::<u32, Shared>(3, 1 << 16)?;
    data.on(neighbours(shmem).1).put(0, &[1, 2, 3]);
    assert_eq!(data.resize(shmem, usize::MAX).unwrap_err().kind(), ErrorKind::OutOfMemory);
    data.resize(shmem, 2)?;
    data.resize(shmem, 4)?;
    let data = data.into_mode::<Frozen>(shmem);
    assert_eq!((&data[..], data.as_ptr().addr() % (1 << 16)), (&[1, 2, 0, 0][..], 0));
    let refusal = shmem.alloc_aligned::<u8, Shared>(1, 48).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    Ok(())
}

fn racing_puts_give_a_mix_of_their_bytes(shmem: &Shmem) -> Outcome {
    let data = shmem.alloc_from::<u8, Shared>(&[1; 5000])?;
    for _ in 0..20 {
        data.on(0).put(0, &[shmem.my_pe() as u8 + 1; 5000]);
        assert!(data.on(0).to_vec().iter().all(|&byte| (1..=shmem.n_pes()).contains(&byte.into())));
    }
    Ok(())
}

fn forgetting_is_harmless(shmem: &Shmem) -> Outcome {
    let data = shmem.alloc_from::<u8, Frozen>(&[7; 100])?;
    let teams = shmem.split_2d(2)?;
    let kept = match shmem.my_pe() {
        0 => Some(data),
        _ => {
            std::mem::forget((data, teams));
            None
        }
    };
    shmem.reclaim();
    shmem.alloc::<u8, Private>(100)?.fill(0);
    assert_eq!(shmem.split_2d(1)?.1.reduce_value(1, Sum), shmem.n_pes());
    assert!(kept.is_none_or(|data| data.on(shmem.n_pes() - 1).to_vec() == [7; 100]));
    Ok(())
}

#[test]
fn dropped_memory_makes_room_in_a_full_heap() {
    run(2, &[("SHMEM_SYMMETRIC_SIZE", "1G")], |shmem| {
        let mut arrays = Vec::new();
        // Nothing touches the pages, so the heap fills without memory being used.
        for len in (29..50).rev().map(|bits| 1 << bits) {
            arrays.extend(std::iter::from_fn(|| shmem.alloc::<u8, Shared>(len).ok()));
        }
        let last = arrays.pop().expect("the heap holds 512 MiB");
        let len = last.len();
        let held = Some(last).filter(|_| shmem.my_pe() == 1);
        let refusal = shmem.alloc::<u8, Shared>(len).unwrap_err();
        assert!(refusal.kind() == ErrorKind::OutOfMemory && refusal.to_string().contains("limit"));
        drop(held);
        assert_eq!(shmem.alloc::<u8, Shared>(len)?.len(), len);
        Ok(())
    });
}

#[test]
fn arrays_that_only_some_pes_have_dropped_do_not_slow_later_calls() {
    let Some(route) = farside_tests::routes("ucx").into_iter().next() else { return };
    run(2, &route, |shmem| {
        let _counting = counters::Counting::start();
        let bytes_to_reclaim = || {
            let before = counters::Counter::InternalBytesSent.read();
            shmem.reclaim();
            counters::Counter::InternalBytesSent.read() - before
        };
        let arrays = (0..100).map(|_| shmem.alloc::<u8, Frozen>(1)).collect::<Result<Vec<_>>>()?;
        let (place, usual) = (arrays[0].as_ptr(), bytes_to_reclaim());
        let held = Some(arrays).filter(|_| shmem.my_pe() == 1);
        assert!(bytes_to_reclaim() > usual);
        assert_eq!(bytes_to_reclaim(), usual);
        drop(held);
        shmem.reclaim();
        assert_eq!(shmem.alloc::<u8, Frozen>(6400)?.as_ptr(), place);
        Ok(())
    });
}

#[test]
fn dropped_teams_do_not_pile_up() {
    fn resident_kib() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }
    run(2, &[], |shmem| {
        // Each team keeps a copy of the root's buffer.
        let mut buffer = vec![1_u8; 1 << 20];
        for _ in 0..100 {
            shmem.split_2d(2)?.0.broadcast(&mut buffer, 0);
        }
        assert!(resident_kib() < 30 << 10, "{} KiB are in use", resident_kib());
        Ok(())
    });
}
