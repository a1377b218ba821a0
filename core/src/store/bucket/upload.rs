//! An object that is sent while it is written. Nobody sees it before it is whole.

use std::collections::VecDeque;
use std::io::{self, Write};

use bytes::Bytes;
use object_store::MultipartId;
use object_store::multipart::PartId;

use super::download::{SMALL_BYTES, keep};
use super::object::{Object, Pending, Version};

const PARTS_UNDER_WAY: usize = 2;

/// An object has 10,000 parts at most, and some servers want them equal. So they grow only after 40 GB.
fn part_bytes(number: usize) -> usize {
    (8 << 20) << (number.saturating_sub(4_500) / 500).min(8)
}

pub struct Upload {
    object: Object,
    held: Vec<u8>,
    bytes: u64,
    /// From the first full part on, until the object is whole.
    id: Option<MultipartId>,
    under_way: VecDeque<Pending<PartId>>,
    sent: Vec<PartId>,
}

impl Upload {
    pub fn new(object: Object) -> Self {
        Self { object, held: Vec::new(), bytes: 0, id: None, under_way: VecDeque::new(), sent: Vec::new() }
    }

    fn next_part(&self) -> usize {
        self.sent.len() + self.under_way.len()
    }

    fn wait_until_under_way(&mut self, most: usize) -> io::Result<()> {
        while self.under_way.len() > most
            && let Some(part) = self.under_way.pop_front()
        {
            self.sent.push(part.wait()?);
        }
        Ok(())
    }

    fn send_part(&mut self) -> io::Result<()> {
        let id = match &self.id {
            Some(id) => id.clone(),
            None => self.id.insert(self.object.start(|client, key| client.create_multipart(key)).wait()?).clone(),
        };
        self.wait_until_under_way(PARTS_UNDER_WAY - 1)?;
        let (number, part) = (self.next_part(), Bytes::from(std::mem::take(&mut self.held)));
        self.under_way.push_back(self.object.start(move |client, key| {
            let (id, part) = (id.clone(), part.clone());
            Box::pin(async move { client.put_part(key, &id, number, part.into()).await })
        }));
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        let Some(id) = self.id.clone() else {
            let whole = Bytes::from(std::mem::take(&mut self.held));
            self.object.put(whole.clone(), None)?;
            if self.bytes <= SMALL_BYTES {
                keep(&self.object, Version { bytes: self.bytes, etag: None }, whole);
            }
            return Ok(());
        };
        if !self.held.is_empty() {
            self.send_part()?;
        }
        self.wait_until_under_way(0)?;
        let parts = std::mem::take(&mut self.sent);
        let completing = self.object.start(move |client, key| {
            let (id, parts) = (id.clone(), parts.clone());
            Box::pin(async move { client.complete_multipart(key, &id, parts).await })
        });
        // If the first reply was lost, the second attempt finds the upload gone and the object there.
        if let Err(error) = completing.wait()
            && !self.object.version_and_note().is_ok_and(|(version, _)| version.bytes == self.bytes)
        {
            return Err(error);
        }
        self.id = None;
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let size = part_bytes(self.next_part());
        if self.id.is_some() && self.held.is_empty() {
            self.held.reserve_exact(size);
        }
        let count = bytes.len().min(size - self.held.len());
        self.held.extend_from_slice(&bytes[..count]);
        self.bytes += count as u64;
        if self.held.len() == size {
            self.send_part()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    /// Parts that never become an object would be paid for, and no listing shows them.
    fn drop(&mut self) {
        self.under_way.clear();
        if let Some(id) = self.id.take() {
            let aborting = self.object.start(move |client, key| {
                let id = id.clone();
                // Once: a server that is down has been waited for already.
                Box::pin(async move { Ok(client.abort_multipart(key, &id).await.ok()) })
            });
            let _ = aborting.wait();
        }
    }
}
