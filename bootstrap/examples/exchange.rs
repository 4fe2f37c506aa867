//! Every PE publishes values and checks those of its neighbour. Runs under any launcher.

use farside_bootstrap::{Error, Launcher, abort};

/// Lengths around the points where values are cut into pieces.
const LENGTHS: [usize; 8] = [0, 1, 574, 575, 576, 12_287, 12_288, 40_000];

fn value(rank: usize, length: usize) -> Vec<u8> {
    (0..length).map(|index| (index * 7 + rank) as u8).collect()
}

fn exchange() -> Result<(), Error> {
    let launcher = Launcher::connect()?;
    let (rank, size) = (launcher.rank(), launcher.size());
    launcher.set_active(true);
    for length in LENGTHS {
        launcher.put(&format!("value-{length}"), &value(rank, length))?;
    }
    launcher.barrier()?;

    // PE 0 looks up its neighbour from a second thread, while its first is in the next barrier.
    let next = (rank + 1) % size;
    let check = || {
        LENGTHS.into_iter().try_for_each(|length| {
            if launcher.get(next, &format!("value-{length}"))? != value(next, length) {
                abort(1, Some(&format!("PE {rank}: wrong value of length {length}")));
            }
            Ok(())
        })
    };
    std::thread::scope(|scope| {
        let checker = (rank == 0).then(|| scope.spawn(check));
        if checker.is_none() {
            check()?;
        }
        launcher.barrier()?;
        checker.map_or(Ok(()), |checker| checker.join().expect("the check does not panic"))
    })?;

    launcher.put("later", b"round two")?;
    launcher.barrier()?;
    assert_eq!(launcher.get(next, "later")?, b"round two");
    launcher.barrier()?;
    launcher.set_active(false);
    println!("PE {rank} of {size}");
    Ok(())
}

fn main() {
    if let Err(error) = exchange() {
        abort(1, Some(&error.to_string()));
    }
}
