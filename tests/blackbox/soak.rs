//! A crowd of clients, some of them rude. Each reply goes to its own request, and nothing is left behind.

mod client;
mod holdings;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use self::client::Client;
use self::holdings::Holdings;
use crate::process::{TIME_LIMIT, wait_until};
use crate::world::World;

const CLIENTS: usize = 64;
const SESSIONS: usize = 200;
const DEFAULT_REQUESTS: usize = 400;
/// So many requests bring the allocator and the ledger's cache near their full size.
const WARM_UP: usize = 2000;
/// How much the supervisor and its helpers may have grown since the start, and since the warm-up.
const KEPT_KIB: u64 = 24 << 10;
const KEPT_WARM_KIB: u64 = 8 << 10;

fn end_sessions_after(world: &World, idle_secs: u32) {
    let draft = world
        .write_outside("draft", &format!("mode = 'auto'\ncard_expiry_secs = 2\nidle_secs = {idle_secs}"));
    std::fs::rename(draft, world.execgate_home.join("config.toml")).unwrap();
}

/// Makes the requests with these numbers, waits until all is as at the `start`, and returns the memory then held.
fn round(world: &World, socket: &Path, numbers: std::ops::Range<usize>, start: &Holdings) -> u64 {
    end_sessions_after(world, 12);
    let (began, supervisor, request) = (Instant::now(), world.supervisor(), world.wire().request);
    let clients: Vec<Client> = std::thread::scope(|scope| {
        let spawn = |index| {
            let (mut client, own) =
                (Client::new(world, socket, &request), numbers.clone().skip(index).step_by(CLIENTS));
            scope.spawn(move || {
                own.for_each(|number| client.request(number));
                client
            })
        };
        let threads: Vec<_> = (0..CLIENTS).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    println!("{numbers:?} in {:.1?}, then {:?}", began.elapsed(), Holdings::of(world, supervisor));
    let ids: Vec<_> = clients.iter().flat_map(|client| &client.ids).collect();
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len(), "two requests had one id");
    assert!(ids.len() > numbers.len() / 2, "only {} requests ran", ids.len());

    end_sessions_after(world, 1);
    wait_until("the commands of clients that never read to end", || {
        holdings::tree(supervisor).iter().all(|process| !process.file("cmdline").contains("word-"))
    });
    drop(clients);
    let deadline = Instant::now() + TIME_LIMIT;
    loop {
        let now = Holdings::of(world, supervisor);
        if now.counts == start.counts || Instant::now() > deadline {
            println!("at rest: {now:?}");
            assert_eq!(now.counts, start.counts);
            return now.memory_kib;
        }
        std::thread::sleep(TIME_LIMIT / 200);
    }
}

#[test]
fn a_crowd_gets_its_own_replies_and_leaves_nothing_behind() {
    let asked = std::env::var("SOAK").ok().map(|count| count.parse().expect("SOAK is a number of requests"));
    let (world, requests) = (World::for_current_user(), asked.unwrap_or(DEFAULT_REQUESTS));
    world.policy("mode = 'auto'\nidle_secs = 12");
    // Many hosts allow 128. Beside other tests, it leaves most of those to them.
    let server = world.serve_with_inotify(if asked.is_some() { 128 } else { 32 });
    // The job keeps one session open throughout.
    let job = world.start_job(&[], "exec sleep 1d");
    let supervisor = world.supervisor();
    let socket = PathBuf::from(world.call(&["socket"]).succeeded().stdout.trim_end());
    let start = Holdings::when_still(&world, supervisor);
    println!("at the start: {start:?}");

    let warm = round(&world, &socket, 0..requests.min(WARM_UP), &start);
    assert!(warm < start.memory_kib + KEPT_KIB, "{warm} KiB are held");
    if requests > WARM_UP {
        let last = round(&world, &socket, WARM_UP..requests, &start);
        assert!(last < warm + KEPT_WARM_KIB, "{last} KiB are held");
    }
    world.call(&["jobs", "kill", &job]).succeeded();
    world.stop();
    server.finish().succeeded();
}
