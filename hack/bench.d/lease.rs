//! Prints the milliseconds of each call in 20 leases from the pool `bench`, and for a cluster of the image `$1`.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

fn timed<T>(call: &str, future: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            println!("{call} {}", start.elapsed().as_millis());
            return value;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn main() -> Result<(), kindrs::Error> {
    let pool = kindrs::Pool::named("bench");
    for _ in 0..20 {
        let cluster = timed("lease", pool.lease())?;
        timed("load", cluster.load_image("kindrs-bench/small"))?;
        timed("reset", cluster.reset())?;
        timed("return", async { drop(cluster) });
    }
    let image = std::env::args().nth(1).expect("usage: lease IMAGE");
    for _ in 0..3 {
        let cluster = timed("create", kindrs::Cluster::builder().image(&image).create())?;
        timed("delete", cluster.delete())?;
    }
    Ok(())
}
