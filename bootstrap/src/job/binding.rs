//! Shares the allowed CPUs among PEs.
//!
//! The machine is a tree of NUMA nodes, cores and hardware threads. At each level, fewer PEs than
//! parts get whole parts, and more PEs than parts are dealt to the parts by their size. So a PE
//! spans nodes only if it has them whole, cores are split only when they run out, and neighbouring
//! PEs are close in the machine.

use rustix::thread::CpuSet;
use std::collections::BTreeMap;
use std::path::Path;

/// A hardware thread: its NUMA node, the first thread of its core, and its own number.
type Place = [usize; 3];

/// The CPUs of each PE of a node.
#[derive(Debug)]
pub struct Bindings {
    allowed: Vec<usize>,
    /// Absent if PEs are not bound.
    shares: Option<Vec<Vec<usize>>>,
}

impl Bindings {
    /// Shares this thread's CPUs among `pes` PEs, or unless `bind` leaves them all to each.
    pub fn new(pes: usize, bind: bool) -> std::io::Result<Self> {
        let set = rustix::thread::sched_getaffinity(None)?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
        let shares = bind.then(|| plan(Path::new("/sys/devices/system"), &allowed, pes));
        Ok(Self { allowed, shares })
    }

    /// Confines this thread to the share of the node's PE number `index`.
    pub fn apply(&self, index: usize) {
        if let Some(shares) = &self.shares {
            let mut set = CpuSet::new();
            shares[index].iter().for_each(|&cpu| set.set(cpu));
            // Where binding is forbidden, the job still runs.
            let _ = rustix::thread::sched_setaffinity(None, &set);
        }
    }

    /// Says where the node's PE number `index`, which is the job's PE `rank`, runs.
    pub fn report(&self, index: usize, rank: usize) -> String {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        match &self.shares {
            Some(shares) => {
                format!("PE {rank} on {host} is bound to CPUs {}", format(&shares[index]))
            }
            None => format!(
                "PE {rank} on {host} is not bound, and may use CPUs {}",
                format(&self.allowed)
            ),
        }
    }
}

/// Each PE's share of `cpus`. `system` is `/sys/devices/system`.
fn plan(system: &Path, cpus: &[usize], pes: usize) -> Vec<Vec<usize>> {
    let mut shares = Vec::with_capacity(pes);
    share(&places(system, cpus), 0, pes, &mut shares);
    shares
}

/// Locates `cpus`, in sorted order. Where the kernel does not tell, each is a core on node 0.
fn places(system: &Path, cpus: &[usize]) -> Vec<Place> {
    let list =
        |file: String| parse(&std::fs::read_to_string(system.join(file)).unwrap_or_default());
    let mut nodes = BTreeMap::new();
    for node in list("node/online".into()) {
        nodes.extend(list(format!("node/node{node}/cpulist")).into_iter().map(|cpu| (cpu, node)));
    }
    let place = |&cpu: &usize| {
        let siblings = list(format!("cpu/cpu{cpu}/topology/thread_siblings_list"));
        [*nodes.get(&cpu).unwrap_or(&0), *siblings.first().unwrap_or(&cpu), cpu]
    };
    let mut places: Vec<_> = cpus.iter().map(place).collect();
    places.sort_unstable();
    places
}

fn share(places: &[Place], level: usize, pes: usize, shares: &mut Vec<Vec<usize>>) {
    let cpus = |parts: &[&[Place]]| parts.concat().iter().map(|place| place[2]).collect();
    if level == 3 {
        return shares.extend(std::iter::repeat_n(cpus(&[places]), pes));
    }
    let parts: Vec<_> = places.chunk_by(|a, b| a[level] == b[level]).collect();
    if pes < parts.len() {
        let edge = |pe| pe * parts.len() / pes;
        return shares.extend((0..pes).map(|pe| cpus(&parts[edge(pe)..edge(pe + 1)])));
    }
    // Each PE in turn goes where it would get the most CPUs, and on a tie to the emptier part.
    let mut counts = vec![0; parts.len()];
    for _ in 0..pes {
        let best = (0..parts.len()).min_by(|&a, &b| {
            let crowding = |x: usize, y: usize| ((counts[x] + 1) * parts[y].len(), counts[x]);
            crowding(a, b).cmp(&crowding(b, a))
        });
        counts[best.expect("a thread has at least one CPU")] += 1;
    }
    for (part, count) in parts.iter().zip(counts) {
        share(part, level + 1, count, shares);
    }
}

/// Reads the kernel's notation, such as `0-3,8`.
fn parse(list: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// Writes the kernel's notation.
fn format(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of four cores. As on most machines, the second threads are numbered last.
    fn shares(allowed: &str, pes: usize) -> String {
        let system = tempfile::tempdir().unwrap();
        let write = |file: String, text: String| {
            let path = system.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text + "\n").unwrap();
        };
        write("node/online".into(), "0-1".into());
        write("node/node0/cpulist".into(), "0-3,8-11".into());
        write("node/node1/cpulist".into(), "4-7,12-15".into());
        for cpu in 0..16 {
            let siblings = format!("{},{}", cpu % 8, cpu % 8 + 8);
            write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), siblings);
        }
        let shares = plan(system.path(), &parse(allowed), pes);
        shares.iter().map(|share| format(share)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn cores_and_nodes_stay_together() {
        assert_eq!(shares("0-15", 1), "0-15");
        assert_eq!(shares("0-15", 2), "0-3,8-11 4-7,12-15");
        assert_eq!(shares("0-15", 3), "0-1,8-9 2-3,10-11 4-7,12-15");
        assert_eq!(shares("0-15", 8), "0,8 1,9 2,10 3,11 4,12 5,13 6,14 7,15");
        assert_eq!(shares("0-15", 10), "0 8 1,9 2,10 3,11 4 12 5,13 6,14 7,15");
    }

    #[test]
    fn only_allowed_cpus_are_shared() {
        assert_eq!(shares("2-7", 3), "2-3 4-5 6-7");
        assert_eq!(shares("3-7", 2), "4-5 6-7");
        assert_eq!(shares("0,4,8", 3), "0 8 4");
        assert_eq!(shares("0-1", 5), "0 0 0 1 1");
    }

    #[test]
    fn an_unknown_machine_is_flat() {
        assert_eq!(plan("/nonexistent".as_ref(), &[1, 2, 5, 6], 2), [[1, 2], [5, 6]]);
    }
}
