//! What the kernel says about the machine under this process.

use farside_transports::shm::Reservation;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CpuSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The number after `key` in a file of `key number` lines.
fn field(text: &str, key: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(key)).then(|| words.next()?.parse().ok())?
    })
}

/// A hash that is the same in every process of one build of Farside.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Equal for processes that share a kernel, and so its cores.
pub(crate) fn machine_id() -> u64 {
    fingerprint(read("/proc/sys/kernel/random/boot_id"))
}

/// Equal for processes that can hand each other descriptors over an abstract socket.
pub(crate) fn host_id() -> u64 {
    let network = std::fs::read_link("/proc/self/ns/net").ok();
    fingerprint((machine_id(), network, rustix::system::uname().nodename()))
}

/// The cores that this process may run on, as a bit set.
pub(crate) fn cores() -> [u64; 16] {
    let allowed = rustix::thread::sched_getaffinity(None).ok();
    let mut bits = [0; 16];
    for core in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_none_or(|set| set.is_set(core))) {
        bits[core / 64] |= 1 << (core % 64);
    }
    bits
}

/// The NUMA nodes of [`cores`], as a bit set.
pub(crate) fn numa_nodes() -> [u64; 16] {
    let cores = cores();
    let allowed = || (0..CpuSet::MAX_CPU).filter(|core| cores[core / 64] >> (core % 64) & 1 != 0);
    let mut bits = [0; 16];
    for entry in std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten() {
        let name = entry.file_name();
        let node = name.to_str().and_then(|name| name.strip_prefix("node")?.parse::<usize>().ok());
        if let Some(node @ 0..1024) = node
            && allowed().any(|core| entry.path().join(format!("cpu{core}")).exists())
        {
            bits[node / 64] |= 1 << (node % 64);
        }
    }
    bits
}

/// The memory that the job may still take here, under every cgroup above this process. A sixteenth
/// is kept back for page tables and the programs' private memory.
pub(crate) fn spare_memory() -> usize {
    let meminfo = read("/proc/meminfo");
    let machine = field(&meminfo, "MemAvailable:").map_or_else(
        || rustix::system::sysinfo().freeram as usize,
        |kib| (kib + field(&meminfo, "SwapFree:").unwrap_or(0)) << 10,
    );
    let cgroups = cgroup_room(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup"));
    machine.min(cgroups.unwrap_or(usize::MAX)) / 16 * 15
}

/// The least room under any memory limit of the cgroups in `membership`, versions 1 and 2 alike.
fn cgroup_room(mount: &Path, membership: &str) -> Option<usize> {
    let rooms = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, limit, usage, cache) = match controllers {
            "" => (mount.to_owned(), "memory.max", "memory.current", ""),
            "memory" => {
                (mount.join("memory"), "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
            }
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = top.join(group);
            let number = |file| read(folder.join(file)).trim().parse::<usize>().ok();
            let limit = number(limit).filter(|&limit| limit < 1 << 62)?;
            // The file cache gives way when memory is wanted.
            let stat = read(folder.join("memory.stat"));
            let cached = ["active_file", "inactive_file"]
                .map(|kind| field(&stat, &format!("{cache}{kind}")));
            Some(limit.saturating_sub(number(usage)?.saturating_sub(cached.iter().flatten().sum())))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

/// How much of the `wanted` address space Farside may take: half of the largest range that can be
/// had. That is small under `ulimit -v`, under valgrind and on kernels with 39-bit addresses.
pub(crate) fn spare_address_space(wanted: usize) -> usize {
    let mut sizes =
        std::iter::successors(Some(2 * wanted.min(16 << 40)), |size| Some(size / 4 * 3));
    sizes.find(|&size| size < 1 << 20 || Reservation::new(size).is_ok()).unwrap_or(0) / 2
}

/// Lifts the soft limit on descriptors if Farside may need so many `sockets` that the program would
/// keep under half of it. Otherwise the limit stays, since it protects programs that use `select`.
pub(crate) fn allow_sockets(sockets: usize) {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| sockets as u64 > current / 2) {
        // Most jobs never open them all. One that runs out says so then.
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tightest_cgroup_above_the_process_sets_the_room() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "400\n"),
            ("job/memory.stat", "anon 250\nactive_file 50\ninactive_file 100\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.current", "7\n"),
            ("memory/memory.limit_in_bytes", "600\n"),
            ("memory/memory.usage_in_bytes", "100\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let room = |membership| super::cgroup_room(mount.path(), membership);
        assert_eq!(room("0::/job/task\n"), Some(750));
        assert_eq!(room("4:memory:/outside/the/container\n1:cpu:/job\n"), Some(500));
        assert_eq!(room("0::/other\n"), None);
    }
}
