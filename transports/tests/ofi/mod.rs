//! libfabric: its software providers on the loopback interface, and a double in place of hardware.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use farside_transports::ofi::{Choice, open_with};

use super::*;

const PLAIN: Needs = Needs { processes: 2, native_atomics: false };
const ATOMICS: Needs = Needs { processes: 2, native_atomics: true };

fn installed() -> bool {
    farside_tests::require(
        std::path::Path::new("/usr/include/rdma/fabric.h").exists(),
        "libfabric-dev",
    )
}

fn system(provider: Option<&str>) -> Choice {
    Choice { provider: provider.map(Into::into), interface: Some("lo".into()), ..Choice::default() }
}

fn double(provider: Option<&str>) -> Choice {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        // Loaded as the double's dependency, the real library would bind its own calls to the double.
        open_with(PLAIN, &system(None)).unwrap();
        let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("libfabric-double.so");
        let versions = library.with_extension("map");
        std::fs::write(&versions, "FABRIC_1.1 {}; FABRIC_1.3 {};").unwrap();
        let status = Command::new("cc")
            .args([
                "-std=gnu2x",
                "-D_GNU_SOURCE",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-shared",
                "-fPIC",
            ])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ofi/double.c"))
            .arg(format!("-Wl,--version-script={}", versions.display()))
            .args(["-lfabric", "-o"])
            .arg(&library)
            .status();
        assert!(status.unwrap().success());
        library
    });
    Choice { library: LIBRARY.clone(), provider: provider.map(Into::into), interface: None }
}

const HARDWARE: [&str; 4] = ["verbs;ofi_rxm", "efa", "cxi", "own_keys"];

/// The providers that jobs get by default, in either atomic domain.
fn defaults() -> [Box<dyn Fabric>; 2] {
    [PLAIN, ATOMICS].map(|needs| open_with(needs, &system(None)).unwrap())
}

fn hardware() -> [Box<dyn Fabric>; 4] {
    HARDWARE.map(|name| open_with(ATOMICS, &double(Some(name))).unwrap())
}

/// Two workers that have exchanged a message.
fn connected(fabric: &dyn Fabric) -> (Pair, Endpoint) {
    let mut pair = Pair {
        origin: fabric.worker().unwrap(),
        target: fabric.worker().unwrap(),
        seen: Seen::default(),
        deadline: Instant::now() + Duration::from_secs(30),
    };
    let to = pair.origin.connect(&pair.target.address()).unwrap();
    pair.issue(|origin| origin.send(to, b"hello"));
    pair.until(|pair| pair.seen.messages.pop().is_some());
    pair.until(|pair| !pair.origin.progress(&mut pair.seen));
    (pair, to)
}

/// Exposes `memory`, which outlives the pair, at the target.
fn expose(
    pair: &mut Pair,
    endpoint: Endpoint,
    memory: &mut [u8],
) -> impl Fn(usize) -> Remote + use<> {
    // SAFETY: as stated.
    let (_, key) =
        unsafe { pair.target.register(memory.as_mut_ptr(), memory.len(), true) }.unwrap();
    let region = pair.origin.import(endpoint, &key).unwrap();
    move |offset| Remote { endpoint, region, offset }
}

fn refusal(needs: Needs, choice: Choice) -> String {
    open_with(needs, &choice).err().expect("it opened").to_string()
}

#[test]
fn default_providers_keep_the_contract() {
    if !installed() {
        return;
    }
    library_keeps_the_contract("ofi", |needs| open_with(needs, &system(None)));
    for fabric in defaults() {
        assert_eq!(fabric.properties().quality, Quality::Tcp);
    }
}

#[test]
fn contexts_of_scalable_endpoints_keep_the_contract() {
    if !installed() {
        return;
    }
    let fabric = open_with(ATOMICS, &system(Some("sockets"))).unwrap();
    assert!(
        fabric.properties().remarks.iter().any(|remark| remark.starts_with("scalable endpoints"))
    );
    // The first pair shares an endpoint, and the second straddles two.
    keeps_the_contract(&*fabric, &*fabric);
    let _third = fabric.worker().unwrap();
    keeps_the_contract(&*fabric, &*fabric);
}

#[test]
fn registration_modes_of_hardware_are_obeyed() {
    if !installed() {
        return;
    }
    static READ_ONLY: [u8; 64] = [7; 64];
    for fabric in hardware() {
        keeps_the_contract(&*fabric, &*fabric);

        let mut memory = [0; 64];
        let (mut pair, to) = connected(&*fabric);
        let at = expose(&mut pair, to, &mut memory);
        let start = READ_ONLY.as_ptr().cast_mut();
        // SAFETY: the static is only ever a source.
        unsafe {
            let region = Some(pair.origin.register(start, 64, false).unwrap().0);
            let source = Local { start, len: 64, region };
            pair.complete(|origin, token| origin.put(source, at(0), token));
            pair.complete(|origin, token| origin.send_with(to, b"!", source, token));
        }
        pair.complete(|origin, token| origin.flush(to, token));
        pair.until(|pair| pair.seen.messages.len() == 1);
        assert!(memory == READ_ONLY && pair.seen.messages[0][1..] == READ_ONLY);
    }
}

#[test]
fn a_flush_covers_every_put_before_it() {
    if !installed() {
        return;
    }
    const PUTS: usize = 1000;
    for fabric in hardware().into_iter().chain(defaults()) {
        let mut memory = vec![0; PUTS];
        let (mut pair, to) = connected(&*fabric);
        let at = expose(&mut pair, to, &mut memory);
        let (mut random, mut waiting) = (Random(1), 0);
        // A flush's token is the number of puts before it.
        let mut check = |pair: &mut Pair, flushes: usize| {
            waiting += flushes;
            for (puts, _) in pair.seen.done.drain(..) {
                assert!(memory[..puts as usize].iter().all(|&byte| byte == 1), "{puts}");
                waiting -= 1;
            }
            waiting == 0
        };
        for index in 0..PUTS {
            pair.until(|pair| {
                check(pair, 0);
                // SAFETY: the byte is in the region.
                unsafe { pair.origin.put_copy(&[1], at(index)) }.is_ok()
            });
            while random.word() % 4 == 0 {
                pair.origin.flush(to, index as Token + 1).unwrap();
                check(&mut pair, 1);
            }
        }
        pair.origin.flush(to, PUTS as Token).unwrap();
        check(&mut pair, 1);
        pair.until(|pair| check(pair, 0));
    }
}

#[test]
fn a_flood_is_held_back_and_loses_nothing() {
    if !installed() {
        return;
    }
    for fabric in hardware().into_iter().chain(defaults()) {
        let (mut pair, to) = connected(&*fabric);
        let message = noise(fabric.properties().max_message);
        let (mut sent, mut refused) = (0, 0);
        while refused < 100 {
            match pair.origin.send(to, &message) {
                Ok(()) => (sent, refused) = (sent + 1, 0),
                Err(error) => refused += u32::from(error == Error::Busy),
            }
            pair.origin.progress(&mut pair.seen);
            assert!(sent * message.len() < 128 << 20 && Instant::now() < pair.deadline);
        }
        pair.until(|pair| pair.seen.messages.len() == sent);
        assert!(pair.seen.messages.iter().all(|got| *got == message));
    }
}

fn is_readable(worker: &dyn Worker, milliseconds: i32) -> bool {
    let mut entry =
        libc::pollfd { fd: worker.wait_fd().unwrap(), events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid entry.
    unsafe { libc::poll(&mut entry, 1, milliseconds) == 1 }
}

#[test]
fn an_idle_worker_sleeps_until_it_is_the_target_of_a_put() {
    if !installed() {
        return;
    }
    for fabric in defaults() {
        let mut memory = [0];
        let (mut pair, to) = connected(&*fabric);
        let at = expose(&mut pair, to, &mut memory);
        pair.until(|pair| {
            [&mut pair.origin, &mut pair.target].into_iter().all(|worker| {
                !worker.progress(&mut pair.seen) && worker.arm() && !is_readable(&**worker, 50)
            })
        });
        // SAFETY: the byte is in the region.
        unsafe { pair.origin.put_copy(&[1], at(0)) }.unwrap();
        assert!(is_readable(&*pair.target, 20_000));
        pair.complete(|origin, token| origin.flush(to, token));
    }
}

/// Both sides sleep whenever they may: the target from before the connection, and both while sockets are full.
#[test]
fn sleeping_workers_miss_nothing() {
    if !installed() {
        return;
    }
    const LEN: usize = 16 << 20;
    fn sleep_until(worker: &mut dyn Worker, holds: impl Fn(&Seen) -> bool) {
        let (mut seen, deadline) = (Seen::default(), Instant::now() + Duration::from_secs(30));
        while !holds(&seen) {
            assert!(Instant::now() < deadline, "no progress");
            if !worker.progress(&mut seen) && worker.arm() {
                assert!(is_readable(worker, 20_000), "never woken");
            }
        }
    }
    for fabric in defaults() {
        let (mut memory, mut buffer) = (vec![0u8; LEN], vec![1u8; LEN]);
        let (mut origin, mut target) = (fabric.worker().unwrap(), fabric.worker().unwrap());
        let endpoint = origin.connect(&target.address()).unwrap();
        // SAFETY: both vectors outlive the workers, and have the transfers' length.
        std::thread::scope(|scope| unsafe {
            let (_, key) = target.register(memory.as_mut_ptr(), LEN, true).unwrap();
            let remote =
                Remote { endpoint, region: origin.import(endpoint, &key).unwrap(), offset: 0 };
            let local = Local { start: buffer.as_mut_ptr(), len: LEN, region: None };
            let sleeper =
                scope.spawn(|| sleep_until(&mut *target, |seen| !seen.messages.is_empty()));
            while origin.put(local, remote, 0) == Err(Error::Busy) && !sleeper.is_finished() {
                origin.progress(&mut Seen::default());
            }
            origin.flush(endpoint, 0).unwrap();
            sleep_until(&mut *origin, |seen| seen.done.len() == 2);
            local.start.write_bytes(0, LEN);
            origin.get(local, remote, 0).unwrap();
            sleep_until(&mut *origin, |seen| seen.done.len() == 1);
            origin.send(endpoint, b"end").unwrap();
        });
        assert!(buffer == vec![1; LEN]);
    }
}

#[test]
fn a_peer_that_has_gone_is_named() {
    if !installed() {
        return;
    }
    struct Failures(Vec<Option<Endpoint>>);
    impl Events for Failures {
        fn message(&mut self, _: &[u8]) {}
        fn done(&mut self, _: Token, _: u64) {
            panic!("an undelivered put was flushed");
        }
        fn failed(&mut self, endpoint: Option<Endpoint>, _: &str) {
            self.0.push(endpoint);
        }
    }
    let check = |fabric: &dyn Fabric, put_in_flight: bool| {
        let mut memory = [0];
        let (mut pair, to) = connected(fabric);
        let at = expose(&mut pair, to, &mut memory);
        if put_in_flight {
            // SAFETY: the byte is in the region.
            unsafe { pair.origin.put_copy(&[1], at(0)) }.unwrap();
            pair.origin.flush(to, 0).unwrap();
        }
        drop(pair.target);
        let mut failures = Failures(Vec::new());
        while !failures.0.contains(&Some(to)) {
            assert!(Instant::now() < pair.deadline, "{:?}", failures.0);
            std::thread::sleep(Duration::from_millis(20));
            pair.origin.progress(&mut failures);
            if !put_in_flight {
                assert!(matches!(pair.origin.send(to, b"?"), Ok(()) | Err(Error::Busy)));
            }
        }
    };
    let fabrics = defaults();
    std::thread::scope(|scope| {
        for (fabric, put_in_flight) in
            fabrics.iter().flat_map(|fabric| [(fabric, true), (fabric, false)])
        {
            scope.spawn(move || check(&**fabric, put_in_flight));
        }
    });
}

#[test]
fn the_best_provider_wins_and_refusals_say_why() {
    if !installed() {
        return;
    }
    let fabric = open_with(PLAIN, &double(None)).unwrap();
    let properties = fabric.properties();
    assert_eq!((&*properties.provider, properties.quality), ("cxi", Quality::Rdma));
    assert!(properties.remarks.contains(&"verbs;ofi_rxm: ranks lower".into()));

    for (provider, reason) in [
        ("no_rma", "no_rma: has no RMA"),
        ("no_atomics", "no_atomics: has no atomics"),
        ("no_xor", "no_xor: lists atomics, but has no 4-byte Xor"),
        ("no_delivery", "no_delivery: cannot tell when a write has been delivered"),
        ("prefix", "prefix: needs a mode other than"),
        ("raw_keys", "raw_keys: needs raw keys"),
        ("absent", "none called absent has a device here"),
    ] {
        let message = refusal(ATOMICS, double(Some(provider)));
        assert!(message.contains(reason), "{message}");
    }
    assert!(open_with(PLAIN, &double(Some("no_xor"))).is_ok());
    assert!(refusal(PLAIN, system(Some("shm"))).contains("reaches only this node"));
    let message =
        refusal(PLAIN, Choice { interface: Some("absent0".into()), ..system(Some("sockets")) });
    assert!(message.contains("has no interface \"absent0\""), "{message}");
    for (library, reason) in
        [("libabsent.so", "cannot load libfabric"), ("libm.so.6", "is not libfabric")]
    {
        let message = refusal(PLAIN, Choice { library: library.into(), ..system(None) });
        assert!(message.contains(reason) && message.contains(library), "{message}");
    }
}

#[test]
fn malformed_addresses_and_keys_are_refused() {
    if !installed() {
        return;
    }
    for fabric in hardware().into_iter().chain(defaults()) {
        let (mut pair, to) = connected(&*fabric);
        let address = pair.target.address();
        for wrong in [&[][..], &address[1..], &[&address[..], &[0]].concat()] {
            assert!(pair.origin.connect(wrong).is_err());
        }
        assert!(pair.origin.import(to, &[0; 3]).is_err());
    }
}

/// Runs itself again, since only the first load in a process installs handlers and reads the environment.
#[test]
fn loading_leaves_the_process_alone_and_takes_little_memory() {
    if !installed() {
        return;
    }
    if std::env::var_os("FRESH_PROCESS").is_none() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "ofi::loading_leaves_the_process_alone_and_takes_little_memory"])
            .env("FRESH_PROCESS", "1")
            .env_remove("FI_OFI_RXM_MSG_RX_SIZE")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let handlers = || -> Vec<_> {
        // SAFETY: this only reads each action, into a buffer of its type.
        let handler = |signal| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        (1..libc::SIGRTMIN()).map(handler).collect()
    };
    let before = handlers();
    let fabrics = defaults();
    let _four_workers = fabrics.each_ref().map(|fabric| connected(&**fabric));
    assert_eq!(std::env::var_os("FI_OFI_RXM_MSG_RX_SIZE"), None);
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    let resident =
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size();
    let limit_mib =
        if fabrics[0].properties().library.starts_with("libfabric 1.17") { 120 } else { 200 };
    assert!(resident < limit_mib << 20, "{resident}");
    assert_eq!(handlers(), before);
}
