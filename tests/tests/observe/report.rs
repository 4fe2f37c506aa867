//! `farside report` on stored and damaged traces, and its page in a browser.

use crate::trace::files;
use crate::{page, program, report, table};
use farside_tests::{Run, have, root};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

/// A copy of the trace that version 1 wrote of `traffic.c` on two PEs.
fn version_1() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in files(&root().join("tests/programs/observe/trace-version-1")) {
        std::fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    folder
}

#[test]
fn version_1_keeps_opening() {
    let folder = version_1();
    assert_eq!(report(folder.path(), &[]).succeeds().stderr, "");
    assert_eq!(
        table(&page(folder.path()), "pairs"),
        [["1 → 0", "35", "20,604"], ["0 → 1", "25", "10,604"]]
    );
}

#[test]
fn neither_an_editor_nor_a_merged_file_in_the_folder_changes_the_report() {
    let folder = version_1();
    let paths = files(folder.path());
    let merged = folder.path().join("job-all.json");
    report(folder.path(), &["--merge", merged.to_str().unwrap()]).succeeds();
    let first = page(folder.path());
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!(report(folder.path(), &[]).succeeds().stderr, "");
    assert!(page(folder.path()) == first);
}

#[test]
fn a_trace_that_cannot_be_read_gives_the_reason() {
    let folder = version_1();
    let paths = files(folder.path());
    report(folder.path(), &["-o", paths[0].to_str().unwrap()])
        .fails_with(&["is part of the trace"]);
    let nowhere = folder.path().join("nowhere");
    report(folder.path(), &["-o", nowhere.join("page").to_str().unwrap()])
        .fails_with(&["cannot write"]);
    report(&nowhere, &[]).fails_with(&["nowhere", "No such file"]);

    std::fs::remove_file(&paths[1]).unwrap();
    assert!(report(folder.path(), &[]).succeeds().stderr.contains("No trace was found of PE 1"));
    let text = std::fs::read_to_string(&paths[0]).unwrap();
    for (text, cause) in [
        (text.replace("\"version\":1", "\"version\":2"), "has format version 2"),
        (text.replace("\"pes\":2", "\"pes\":99999999999"), "does not start as a Farside trace"),
        (String::new(), "does not start as a Farside trace"),
    ] {
        std::fs::write(&paths[0], text).unwrap();
        report(folder.path(), &[]).fails_with(&[cause]);
    }
    std::fs::remove_file(&paths[0]).unwrap();
    report(folder.path(), &[]).fails_with(&["has no trace", "FARSIDE_TRACE"]);
}

#[test]
fn a_damaged_trace_gives_a_report_of_what_is_whole() {
    let folder = version_1();
    let victim = &files(folder.path())[0];
    let whole = std::fs::read(victim).unwrap();
    std::fs::write(victim, &whole[..whole.len() / 2]).unwrap();
    assert!(
        report(folder.path(), &[])
            .succeeds()
            .stderr
            .contains("Damaged lines were left out for PE 0 (1)")
    );
    assert!(page(folder.path()).contains("Damaged lines"));

    // Later releases add this kind of event, within version 1.
    let collectives = r#",{"name":"farside_collectives","ph":"M","args":{"from":[[1,80],[0,1]]}}"#;
    let whole = [whole, format!("{collectives}\n").repeat(20).into_bytes()].concat();
    let mut seed = 1_usize;
    let mut random = |limit: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % limit
    };
    let scraps: [&[u8]; 7] = [b"\0", b"\xff", b"\n", b"\"", b"-", b"9999999999999999", b"e300"];
    for _ in 0..60 {
        let mut bytes = whole.clone();
        for _ in 0..random(40) {
            let at = random(bytes.len() - 1);
            bytes.splice(at..at + random(2), scraps[random(scraps.len())].iter().copied());
        }
        std::fs::write(victim, bytes).unwrap();
        report(folder.path(), &[]).succeeds();
        assert!(table(&page(folder.path()), "routines").iter().any(|row| row[0] == "shmem_putmem"));
    }
}

/// What `script` returns once the page has loaded in Chromium.
fn in_browser(folder: &Path, script: &str) -> String {
    let probe = format!(
        "<script>document.body.appendChild(document.createElement('output')).textContent = (() => {{ {script} }})()</script>"
    );
    let path = folder.join("probed.html");
    std::fs::write(&path, page(folder) + &probe).unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args(["--disable-background-networking", "--disable-component-update"]);
    browser.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,900", "--dump-dom"]);
    // As root it does not start otherwise.
    browser.args((path.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", folder.join("profile").display()));
    let outcome = browser.arg(path).run().succeeds();
    let answer =
        outcome.stdout.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    answer.unwrap_or_else(|| panic!("{outcome}")).0.to_owned()
}

#[test]
fn the_page_of_256_pes_works_in_a_browser_and_keeps_arguments_as_text() {
    if !have("chromium") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let argument = "</code></script><img src=x onerror=\"window.ran=1\"> @@TILES@@ &amp; \\ é";
    let traffic = program("traffic", &[]);
    traffic.on(256).args(["steps", argument]).env("FARSIDE_TRACE", folder.path()).run().succeeds();
    report(folder.path(), &[]).succeeds();
    let script = format!(
        "const box = heat.getBoundingClientRect(), pixels = heat.getContext('2d').getImageData(0, 0, 256, 256).data;
        heat.dispatchEvent(new PointerEvent('pointermove',
            {{ clientX: box.left + box.width * 100.5 / 256, clientY: box.top + box.height * 99.5 / 256 }}));
        const green = pe => pixels[4 * (256 * pe + pe + 1) + 1];
        const columns = [...byId('times').children].map(column => column.getBoundingClientRect().width);
        return [
            byId('cell').textContent,
            pixels.filter((alpha, at) => at % 4 == 3 && alpha).length,
            green(0) > green(20) && green(20) > green(254),
            box.width >= 480 && Math.min(...columns) >= 4 && columns.length,
            document.documentElement.scrollWidth <= innerWidth,
            byId('command').textContent.endsWith(decodeURIComponent('{}')),
            document.images.length + performance.getEntriesByType('resource').length,
        ].join('|');",
        argument.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()
    );
    let expected = "PE 99 → PE 100: bytes 100, transfers 1|256|true|256|true|true|0";
    assert_eq!(in_browser(folder.path(), &script), expected);
}
