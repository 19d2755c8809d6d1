//! A client's socket that is registered for writability only while its send buffer is full.
//!
//! Tokio always registers its own sockets for both directions. Linux then wakes the daemon after
//! every read by a shim, which doubles the wake-ups for each token.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use interprocess::local_socket::tokio::Stream;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

/// An accepted socket that implements [`AsyncRead`] and [`AsyncWrite`].
pub struct DuplexSocket {
    /// `None` after a failed registration.
    socket: Option<AsyncFd<UnixStream>>,
    /// Includes [`Interest::WRITABLE`] from a write that would block until the next flush.
    interest: Interest,
    /// The waker of the pending read. Registering the socket again discards it, so it is woken
    /// first.
    read_waker: Waker,
}

pub fn into_duplex(Stream::UdSocket(socket): Stream) -> io::Result<DuplexSocket> {
    let socket = register_socket(OwnedFd::try_from(socket)?.into(), Interest::READABLE)?;
    Ok(DuplexSocket {
        socket: Some(socket),
        interest: Interest::READABLE,
        read_waker: Waker::noop().clone(),
    })
}

fn register_socket(socket: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: a `UnixStream` owns its descriptor, and this module never replaces that descriptor.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl DuplexSocket {
    fn get_socket(&self) -> io::Result<&AsyncFd<UnixStream>> {
        self.socket.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Registers the socket for `interest`, unless it is registered for that already.
    fn set_interest(&mut self, interest: Interest) -> io::Result<()> {
        if std::mem::replace(&mut self.interest, interest) == interest {
            return Ok(());
        }
        self.read_waker.wake_by_ref();
        let socket = self.socket.take().map(AsyncFd::into_inner);
        self.socket = socket.map(|socket| register_socket(socket, interest)).transpose()?;
        Ok(())
    }
}

impl AsyncRead for DuplexSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.read_waker.clone_from(context.waker());
        loop {
            let mut guard = ready!(self.get_socket()?.poll_read_ready(context))?;
            if let Ok(read) =
                guard.try_io(|socket| socket.get_ref().read(buffer.initialize_unfilled()))
            {
                buffer.advance(read?);
                // A short read has emptied the socket, so new data will produce a new readiness
                // event.
                if buffer.remaining() > 0 {
                    guard.clear_ready();
                }
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for DuplexSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !self.interest.is_writable() {
            match self.get_socket()?.get_ref().write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.set_interest(Interest::READABLE | Interest::WRITABLE)?
                }
                result => return Poll::Ready(result),
            }
        }
        loop {
            let mut guard = ready!(self.get_socket()?.poll_write_ready(context))?;
            if let Ok(result) = guard.try_io(|socket| socket.get_ref().write(bytes)) {
                return Poll::Ready(result);
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.set_interest(Interest::READABLE))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
