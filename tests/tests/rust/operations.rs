//! Every operation gives the right answer.

use crate::neighbours;
use shmem::*;
use std::fmt::Debug;

crate::checks!(
    puts_and_gets_move_exactly_their_elements,
    strided_transfers_touch_only_their_blocks,
    a_scope_completes_its_operations,
    atomics_work_on_every_type,
    signals_follow_their_data,
    watches_find_the_words_that_changed,
    a_lock_excludes_pes_and_threads,
    teams_and_their_contexts_number_pes_their_own_way,
    collectives_move_data,
    reductions_combine_in_order,
    distributed_arrays_act_like_one_vector,
);

/// Twelve bytes, so that no single instruction moves it.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "shmem::bytemuck")]
#[repr(C)]
struct Sample {
    pe: u16,
    flags: [u8; 2],
    index: u32,
    weight: f32,
}

fn samples(pe: usize, len: usize) -> Vec<Sample> {
    let sample = |index| Sample { pe: pe as u16, flags: [1, 2], index, weight: index as f32 / 2.0 };
    (0..len as u32).map(sample).collect()
}

fn puts_and_gets_move_exactly_their_elements(shmem: &Shmem) -> Outcome {
    let (me, (left, right)) = (shmem.my_pe(), neighbours(shmem));
    for len in [0, 1, 5, 30_000] {
        let data = shmem.alloc::<Sample, Shared>(len + 3)?;
        let expected = |pe| {
            [vec![Sample::zeroed()], samples(pe, len), vec![Sample::zeroed()], samples(pe, 1)]
                .concat()
        };
        data.on(right).put(1, &samples(me, len));
        data.on(right).write(len + 2, samples(me, 1)[0]);
        data.on(right).put(len + 3, &[]);
        shmem.barrier();
        assert_eq!(data.local().to_vec(), expected(left));
        assert_eq!(data.on(right).to_vec(), expected(me));
        assert_eq!(data.on(right).read(len + 2), samples(me, 1)[0]);
    }
    Ok(())
}

fn strided_transfers_touch_only_their_blocks(shmem: &Shmem) -> Outcome {
    let (right, source) = (neighbours(shmem).1, (1..=60).collect::<Vec<u16>>());
    let huge = usize::MAX;
    for (count, block, near, far) in
        [(5, 1, 1, 4), (4, 3, 7, 3), (0, 2, huge, 2), (3, 0, 0, huge), (1, 2, huge, huge)]
    {
        let data = shmem.alloc::<u16, Shared>(60)?;
        let (mut there, mut back, mut got) = (vec![0; 60], vec![0; 60], vec![0; 60]);
        for (i, j) in (0..count).flat_map(|i| (0..block).map(move |j| (i, j))) {
            there[2 + i * far + j] = source[i * near + j];
            back[i * near + j] = source[i * near + j];
        }
        data.on(right).put_strided(2, &source, Strides { count, block, source: near, dest: far });
        shmem.barrier();
        data.on(right).get_strided(2, &mut got, Strides { count, block, source: far, dest: near });
        assert_eq!((data.local().to_vec(), got), (there, back));
    }
    Ok(())
}

fn a_scope_completes_its_operations(shmem: &Shmem) -> Outcome {
    let (me, right, context) = (shmem.my_pe(), neighbours(shmem).1, shmem.create_context());
    let (data, counter) = (shmem.alloc::<Sample, Shared>(20_000)?, shmem.alloc::<u32, Atomic>(1)?);
    let (source, remote) = (samples(me, 20_000), data.via(&context, right));
    context.scope(|scope| {
        remote.put_nbi(scope, 0, &source[..10]);
        remote.put_nbi(scope, 10, &source[10..]);
    });
    let (mut got, mut olds) = (vec![Sample::zeroed(); 20_000], [u32::MAX; 50]);
    let landing = Landing::from(&mut got);
    shmem.scope(|scope| {
        data.on(right).get_nbi(scope, 7, landing.part(7..20_000));
        data.on(right).get_nbi(scope, 0, landing.part(0..7));
        olds.iter_mut().for_each(|old| counter.on(right).fetch_nbi(scope, 0, Op::add(1), old));
    });
    olds.sort_unstable();
    assert!(got == source && olds.into_iter().eq(0..50));
    Ok(())
}

fn atomics_work_on_every_type(shmem: &Shmem) -> Outcome {
    fn swaps<T: Word + PartialEq + Debug>(shmem: &Shmem, [a, b]: [T; 2]) -> Outcome {
        let words = shmem.alloc::<T, Atomic>(3)?;
        let (word, zero) = (words.on(neighbours(shmem).1), T::zeroed());
        word.store(1, a);
        shmem.quiet();
        let olds = [word.swap(1, b), word.compare_swap(1, a, zero), word.compare_swap(1, b, a)];
        assert_eq!((olds, [0, 1, 2].map(|index| word.load(index))), ([a, b, b], [zero, a, zero]));
        Ok(())
    }
    fn arithmetic<T: Integer + From<u8> + Debug>(shmem: &Shmem, greatest: T, least: T) -> Outcome {
        swaps(shmem, [greatest, T::from(3)])?;
        let words = shmem.alloc_from::<T, Atomic>(&[T::from(12), greatest])?;
        let (word, n) = (words.on(neighbours(shmem).1), T::from);
        let olds = [
            word.fetch_add(0, n(1)),
            word.fetch_and(0, n(7)),
            word.fetch_or(0, n(6)),
            word.fetch_xor(0, n(9)),
        ];
        assert_eq!(olds, [12, 13, 5, 7].map(n));
        for update in [Remote::add, Remote::or, Remote::xor, Remote::and] {
            update(word, 0, n(19));
            shmem.fence();
        }
        word.add(1, n(1));
        shmem.quiet();
        assert_eq!((word.load(0), word.load(1)), (n((((14 + 19) | 19) ^ 19) & 19), least));
        Ok(())
    }
    swaps(shmem, [1.5_f32, -2.0])?;
    swaps(shmem, [1.5_f64, -2.0])?;
    arithmetic(shmem, i32::MAX, i32::MIN)?;
    arithmetic(shmem, i64::MAX, i64::MIN)?;
    arithmetic(shmem, isize::MAX, isize::MIN)?;
    arithmetic(shmem, u32::MAX, 0)?;
    arithmetic(shmem, u64::MAX, 0)?;
    arithmetic(shmem, usize::MAX, 0)
}

fn signals_follow_their_data(shmem: &Shmem) -> Outcome {
    let (me, (left, right)) = (shmem.my_pe(), neighbours(shmem));
    let data = shmem.alloc::<Sample, Shared>(20_000)?;
    let signals = shmem.alloc_from::<u64, Atomic>(&[5, 5])?;
    let source = samples(me, 20_000);
    data.on(right).put_signal(0, &source[..9], &signals, Signal::Set { index: 0, value: 2 });
    assert_eq!(signals.wait_until(0, Cmp::Ne, 5), 2);
    assert_eq!(data.local().read(8), samples(left, 9)[8]);
    shmem.scope(|scope| {
        let signal = Signal::Add { index: 1, value: 2 };
        data.on(right).put_signal_nbi(scope, 9, &source[9..], &signals, signal);
        assert_eq!(signals.wait_until(1, Cmp::Gt, 5), 7);
        assert!(data.local().to_vec() == samples(left, 20_000));
    });
    Ok(())
}

fn watches_find_the_words_that_changed(shmem: &Shmem) -> Outcome {
    let words = shmem.alloc::<i32, Atomic>(4)?;
    let negative = words.watch(Cmp::Lt, 0);
    assert!(
        !negative.test_all() && negative.test_any().is_none() && negative.test_some().is_empty()
    );
    assert!(words.test(3, Cmp::Eq, 0) && !words.test(3, Cmp::Ge, 1));
    shmem.sync();
    [1, 3]
        .into_iter()
        .for_each(|index| words.on(neighbours(shmem).1).store(index, -(index as i32)));
    words.watch_each(Cmp::Eq, |index| (index % 2 == 1).then_some(-(index as i32))).wait_all();
    assert_eq!(negative.wait_some(), [1, 3]);
    assert_eq!(negative.wait_any().unwrap() + negative.wait_any().unwrap(), 1 + 3);
    let nothing = words.watch_each(Cmp::Eq, |_| None);
    assert!(nothing.wait_any().is_none() && nothing.wait_some().is_empty() && nothing.test_all());
    Ok(())
}

fn a_lock_excludes_pes_and_threads(shmem: &Shmem) -> Outcome {
    let (lock, total) = (shmem.alloc_lock()?, shmem.alloc::<usize, Shared>(1)?);
    let count = || {
        for _ in 0..10 {
            let _guard = lock.lock();
            total.on(0).write(0, total.on(0).read(0) + 1);
        }
    };
    std::thread::scope(|threads| [threads.spawn(count), threads.spawn(count)].map(drop));
    shmem.barrier();
    assert_eq!(total.on(0).read(0), 20 * shmem.n_pes());
    let held = (shmem.my_pe() == 0).then(|| lock.try_lock().expect("nobody holds it"));
    shmem.barrier();
    assert!(lock.try_lock().is_none());
    shmem.barrier();
    drop(held);
    Ok(())
}

fn teams_and_their_contexts_number_pes_their_own_way(shmem: &Shmem) -> Outcome {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    for refused in [shmem.split_strided(0, 1, pes + 1).err(), shmem.split_2d(0).err()] {
        assert_eq!(refused.map(|error| error.kind()), Some(ErrorKind::InvalidArgument));
    }
    let owners = shmem.alloc_from::<usize, Frozen>(&[me])?;
    let reversed = shmem.split_strided(pes - 1, -1, pes)?.expect("all are members");
    assert_eq!((reversed.my_pe(), reversed.translate(0, shmem)), (pes - 1 - me, Some(pes - 1)));
    assert_eq!(owners.via(&reversed.create_context(), 0).read(0), pes - 1);
    let last = reversed.split_strided(0, 1, 1)?;
    assert_eq!(last.map(|team| team.collect(&[me])), (me == pes - 1).then(|| vec![me]));

    // Two teams are in collectives at once, on two threads.
    let (row, column) = shmem.split_2d(2)?;
    let (row, column) = std::thread::scope(|threads| {
        let row = threads.spawn(move || row.collect(&[me]));
        let column = column.collect(&[me]);
        (row.join().unwrap(), column)
    });
    assert!(row.into_iter().eq((0..pes).filter(|pe| pe / 2 == me / 2)));
    assert!(column.into_iter().eq((0..pes).filter(|pe| pe % 2 == me % 2)));
    let mapped = (0..pes).filter(|&pe| owners.on(pe).as_slice() == Some(&[pe]));
    assert!(mapped.eq(shmem.node().collect(&[me])));
    Ok(())
}

fn collectives_move_data(shmem: &Shmem) -> Outcome {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    for len in [0, 1, 3000] {
        let source = shmem.alloc_from::<_, Frozen>(&samples(me, len * pes))?;
        let mut private = shmem.alloc::<Sample, Private>(len * pes)?;
        for dest in [&mut private[..], &mut vec![Sample::zeroed(); len * pes]] {
            dest.copy_from_slice(&source);
            shmem.broadcast(dest, pes - 1);
            assert!(dest == samples(pes - 1, len * pes));
            shmem.all_gather(&source[..len], dest);
            assert!(dest.iter().copied().eq((0..pes).flat_map(|pe| samples(pe, len))));
            shmem.all_to_all(&source, dest);
            let pieces = (0..pes).flat_map(|pe| samples(pe, (me + 1) * len).split_off(me * len));
            assert!(dest.iter().copied().eq(pieces));
        }
        let all = shmem.collect(&source[..me * len]);
        assert!(all.into_iter().eq((0..pes).flat_map(|pe| samples(pe, pe * len))));
    }
    let (source, mut dest): (Vec<_>, _) =
        ((0..4 * pes).map(|i| 100 * me + i).collect(), vec![0; 6 * pes]);
    shmem.all_to_all_strided(
        &source,
        &mut dest,
        Strides { count: 2, block: 1, source: 2, dest: 3 },
    );
    let pieces = (0..pes).flat_map(|pe| [100 * pe + 4 * me, 0, 0, 100 * pe + 4 * me + 2, 0, 0]);
    assert!(dest.into_iter().eq(pieces));
    Ok(())
}

fn reductions_combine_in_order(shmem: &Shmem) -> Outcome {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    let values = || (0..pes).map(|pe| pe as u8 + 5);
    let own = me as u8 + 5;
    assert_eq!(shmem.reduce_value(own, Sum), values().sum());
    assert_eq!(shmem.reduce_value(own, Product), values().fold(1, u8::wrapping_mul));
    assert_eq!([shmem.reduce_value(own, Min), shmem.reduce_value(own, Max)], [5, pes as u8 + 4]);
    assert_eq!(shmem.reduce_value(own, And), values().fold(!0, |a, b| a & b));
    assert_eq!(shmem.reduce_value(own, Or), values().fold(0, |a, b| a | b));
    assert_eq!(shmem.reduce_value(own, Xor), values().fold(0, |a, b| a ^ b));
    assert_eq!(shmem.reduce_value(Complex::new(1.0_f32, 2.0), Sum).im, 2.0 * pes as f32);

    // Composing maps x -> ax + b is associative, and not commutative.
    let compose = |[a, b]: [usize; 2], [c, d]: [usize; 2]| [a * c, b * c + d];
    for len in [0, 1, 5000] {
        let of = |pe| (0..len).map(move |index| [pe + 2, index + pe]);
        let first = |count| -> Vec<_> {
            let step = |so_far: Vec<_>, pe| {
                so_far.into_iter().zip(of(pe)).map(|(a, b)| compose(a, b)).collect()
            };
            (0..count).fold(vec![[1, 0]; len], step)
        };
        let (source, mut dest) = (of(me).collect::<Vec<_>>(), vec![[1, 0]; len]);
        shmem.exclusive_scan(&source, &mut dest, compose);
        assert!(dest == first(me));
        shmem.inclusive_scan(&source, &mut dest, compose);
        assert!(dest == first(me + 1));
        shmem.reduce(&source, &mut dest, compose);
        let mut in_place = shmem.alloc_from::<_, Private>(&source)?;
        shmem.reduce_in_place(&mut in_place, compose);
        assert!(dest == first(pes) && dest == in_place[..]);
    }

    // An operation may use the library for anything but this team's collectives.
    let offset = shmem.alloc_from::<usize, Frozen>(&[100])?;
    let sum = shmem.reduce_value(1, |a: usize, b: usize| a + b + offset.on(0).read(0));
    assert_eq!(sum, pes + 100 * (pes - 1));
    Ok(())
}

fn distributed_arrays_act_like_one_vector(shmem: &Shmem) -> Outcome {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    for distribution in [Distribution::Block, Distribution::Cyclic] {
        for len in [0, 2, 101] {
            let mut array = DistArray::<usize, Private>::new(shmem, len, distribution)?;
            array.local_indices().zip(array.local_mut()).for_each(|(index, value)| *value = index);
            let mut model: Vec<_> = (0..len).collect();

            let array = array.into_mode::<Shared>(shmem);
            let (middle, ends): (Vec<_>, Vec<_>) =
                (0..len).rev().partition(|i| (len / 4..len / 2).contains(i));
            middle.iter().for_each(|&index| model[index] += 1000);
            let scattered: Vec<_> = ends.into_iter().step_by(3).collect();
            scattered.iter().for_each(|&index| model[index] += 2000);
            if me == pes - 1 {
                array.put(len / 4, &model[len / 4..len / 2]);
                array.scatter(&scattered, &scattered.iter().map(|&i| model[i]).collect::<Vec<_>>());
            }

            let array = array.into_mode::<Atomic>(shmem);
            array.update((0..len).map(|index| (index, Op::add(index))));
            model.iter_mut().enumerate().for_each(|(index, value)| *value += pes * index);
            shmem.sync();
            assert_eq!(
                array.fetch_all(&(0..len).map(|i| (i, Op::load())).collect::<Vec<_>>()),
                model
            );

            let array = array.into_mode::<Frozen>(shmem);
            let mut tail = vec![0; len - len / 3];
            array.get(len / 3, &mut tail);
            assert_eq!(tail, model[len / 3..]);
            assert!(array.gather(&middle).into_iter().eq(middle.iter().map(|&index| model[index])));
            assert!(array.local_indices().map(|index| &model[index]).eq(array.local()));
            assert_eq!(shmem.reduce_value(array.local().len(), Sum), len);
        }
    }
    Ok(())
}
