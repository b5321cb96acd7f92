//! Prints the milliseconds of 20 leases from the pool `bench`.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

fn main() -> Result<(), kindrs::Error> {
    let pool = kindrs::Pool::named("bench");
    for _ in 0..20 {
        let start = Instant::now();
        let mut lease = pin!(pool.lease());
        let _cluster = loop {
            match lease.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(cluster) => break cluster?,
                Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        println!("{}", start.elapsed().as_millis());
    }
    Ok(())
}
