//! Each marked line must be refused with that error, and no other line may be.
#![allow(unused)]

use shmem::*;
use std::thread;

fn main() {}

fn elements_are_plain_data(shmem: &Shmem) {
    #[derive(Clone, Copy)]
    struct Padded(u8, u32);
    shmem.alloc::<bool, Shared>(1); //~ E0277
    shmem.alloc::<&u8, Shared>(1); //~ E0277
    shmem.alloc::<Padded, Shared>(1); //~ E0277
    shmem.broadcast(&mut [String::new()], 0); //~ E0277
}

fn nobody_has_a_reference_to_what_peers_write(shared: Symmetric<u64>, atomic: Symmetric<u64, Atomic>) {
    let _: &[u64] = &shared; //~ E0308
    let _: &[u64] = &atomic; //~ E0308
    shared.on(0).as_slice(); //~ E0599
}

fn collectives_take_no_buffer_that_peers_write(shmem: &Shmem, shared: Symmetric<u64>) {
    shmem.reduce(&shared, &mut [0_u64], Sum); //~ E0308
}

fn atomics_and_plain_accesses_do_not_mix(shared: Symmetric<u64>, atomic: Symmetric<u64, Atomic>) {
    shared.on(0).fetch_add(0, 1); //~ E0599
    shared.wait_until(0, Cmp::Eq, 1); //~ E0599
    shared.on(0).put_signal(0, &[1], &shared, Signal::Set { index: 0, value: 1 }); //~ E0308
    atomic.on(0).put(0, &[1]); //~ E0599
    atomic.on(0).get(0, &mut [1]); //~ E0599
}

fn atomics_need_a_word(bytes: Symmetric<u8, Atomic>, floats: Symmetric<f64, Atomic>) {
    bytes.on(0).load(0); //~ E0599
    floats.on(0).fetch_add(0, 1.0); //~ E0599
}

fn no_peer_writes_frozen_or_reaches_private(frozen: Symmetric<u8, Frozen>, private: Symmetric<u8, Private>) {
    frozen.on(0).put(0, &[1]); //~ E0599
    private.on(0).put(0, &[1]); //~ E0599
    private.on(0).get(0, &mut [1]); //~ E0599
}

fn the_owner_does_not_write_frozen(mut frozen: Symmetric<u8, Frozen>) {
    frozen[0] = 1; //~ E0594
}

fn distributed_arrays_have_the_same_modes(shared: DistArray<u8>, frozen: DistArray<u8, Frozen>) {
    shared.local(); //~ E0599
    frozen.scatter(&[0], &[1]); //~ E0599
}

enum Anarchy {}
impl Mode for Anarchy {} //~ E0277

fn a_handle_is_unique(data: Symmetric<u8>) {
    data.clone(); //~ E0599
}

fn the_old_mode_is_gone(shmem: &Shmem, data: Symmetric<u8>) {
    let private = data.into_mode::<Private>(shmem);
    data.on(0).write(0, 1); //~ E0382
}

fn a_remote_ends_with_its_mode(shmem: &Shmem, data: Symmetric<u8>) {
    let remote = data.on(0);
    let private = data.into_mode::<Private>(shmem); //~ E0505
    remote.write(0, 1);
}

fn a_peers_slice_ends_with_its_mode(shmem: &Shmem, data: Symmetric<u8, Frozen>) {
    let slice = data.on(1).as_slice().unwrap();
    let shared = data.into_mode::<Shared>(shmem); //~ E0505
    let _ = slice[0];
}

fn a_slice_ends_before_a_resize<'s>(shmem: &'s Shmem, mut data: Symmetric<'s, u8, Frozen>) {
    let slice = &data[..];
    data.resize(shmem, 9); //~ E0502
    let _ = slice[0];
}

fn nothing_outlives_the_job() {
    let (mut array, mut context, mut team) = (None, None, None);
    Shmem::run(1, |shmem| Ok(array = shmem.alloc::<u8, Shared>(1).ok())); //~ E0521
    Shmem::run(1, |shmem| Ok(context = Some(shmem.context()))); //~ E0521
    Shmem::run(1, |shmem| Ok(team = shmem.split_2d(1).ok())); //~ E0521
}

fn no_thread_outlives_the_job(shmem: &Shmem) {
    let data = shmem.alloc::<u8, Shared>(1).unwrap();
    thread::spawn(move || data.on(0).read(0)); //~ E0521
}

fn collectives_of_the_world_are_not_concurrent(shmem: &Shmem) {
    thread::scope(|threads| drop(threads.spawn(|| shmem.barrier()))); //~ E0277
}

fn collectives_of_a_team_are_not_concurrent(team: &Team) {
    thread::scope(|threads| drop(threads.spawn(|| team.barrier()))); //~ E0277
}

fn a_context_outlives_its_operations(shmem: &Shmem, data: Symmetric<u8>) {
    let context = shmem.create_context();
    let remote = data.via(&context, 0);
    drop(context); //~ E0505
    remote.write(0, 1);
}

fn a_guard_does_not_outlive_its_lock(lock: Lock) {
    let guard = lock.lock();
    drop(lock); //~ E0505
}

fn a_buffer_outlives_its_scope(shmem: &Shmem, data: Symmetric<u8>) {
    shmem.scope(|scope| {
        let source = [1];
        data.on(0).put_nbi(scope, 0, &source); //~ E0597
    });
}

fn a_source_is_not_changed_in_its_scope(shmem: &Shmem, data: Symmetric<u8>, mut source: [u8; 1]) {
    shmem.scope(|scope| {
        data.on(0).put_nbi(scope, 0, &source);
        source[0] = 2; //~ E0506
    });
}

fn a_destination_is_not_read_in_its_scope(shmem: &Shmem, data: Symmetric<u8>, mut dest: [u8; 1]) {
    shmem.scope(|scope| {
        data.on(0).get_nbi(scope, 0, &mut dest);
        dest[0] //~ E0503
    });
}

fn a_fetched_value_is_not_read_in_its_scope(shmem: &Shmem, data: Symmetric<u64, Atomic>, mut old: u64) {
    shmem.scope(|scope| {
        data.on(0).fetch_nbi(scope, 0, Op::load(), &mut old);
        old //~ E0503
    });
}

fn a_scope_does_not_escape(shmem: &Shmem) {
    shmem.scope(|scope| scope); //~ lifetime
}

fn a_scope_does_not_pass_for_a_shorter_one<'a, 'short, 'long: 'short>(scope: &'a Scope<'long>) -> &'a Scope<'short> {
    scope //~ lifetime
}
