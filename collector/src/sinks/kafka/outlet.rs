//! Hands the records of one delivery to librdkafka.
//!
//! rdkafka's own `send` looks up the topic by name and copies the value for every record, which costs a seventh of
//! the collector's CPU. So this calls librdkafka directly.
#![allow(unsafe_code, reason = "rdkafka has no safe way to send by a topic's handle, or without a copy")]

use std::ffi::{CString, c_int};
use std::ptr::{NonNull, null, null_mut};

use bytes::Bytes;
use logchute_common::batch::Headers;
use rdkafka::bindings as native;
use rdkafka::bindings::rd_kafka_vtype_t::*;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{PARTITION_UA, Producer};

use super::client::RawProducer;
use super::loans::Lending;
use super::partitioner::ByDelivery;
use super::verdicts::Tag;

pub struct Record<'a> {
    /// Its index among the outlet's topics.
    pub topic: usize,
    pub key: Option<&'a str>,
    pub value: &'a [u8],
    pub headers: Option<&'a Headers>,
    /// `None` for the time of sending.
    pub timestamp: Option<i64>,
    pub tag: Tag,
}

pub struct Outlet<'a> {
    producer: &'a RawProducer,
    topics: &'a [String],
    /// Made on first use, since librdkafka asks the brokers about every topic that has one.
    handles: Vec<Option<NonNull<native::rd_kafka_topic_t>>>,
    lending: Option<Lending<'a>>,
}

impl<'a> Outlet<'a> {
    /// Values that lie in `text` are sent without a copy.
    pub fn new(producer: &'a RawProducer, topics: &'a [String], text: &Bytes) -> Self {
        let reports = producer.context();
        reports.partitioner.iter().for_each(ByDelivery::next_delivery);
        Self { producer, topics, handles: vec![None; topics.len()], lending: reports.loans.open(text) }
    }

    /// Queues the record, or fails at once.
    pub fn send(&mut self, record: &Record) -> Result<(), Code> {
        let topic = self.handle(record.topic)?;
        let partitioner = self.producer.context().partitioner.as_ref();
        let lending = self.lending.as_mut().filter(|lending| lending.covers(record.value));
        let flags: c_int = if lending.is_some() { 0 } else { native::RD_KAFKA_MSG_F_COPY };
        let headers = record.headers.map_or(null_mut(), native_headers);
        // SAFETY: each tag is followed by the types that rdkafka.h gives for it, and the handles are alive.
        // librdkafka copies the key. It copies the value too, unless that is lent: the loan then keeps the text
        // until the record's report, or until the producer is destroyed. It never writes to a value.
        let outcome = unsafe {
            native::rd_kafka_producev(
                self.producer.client().native_ptr(),
                RD_KAFKA_VTYPE_RKT,
                topic.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION,
                partitioner.map_or(PARTITION_UA, ByDelivery::picked),
                RD_KAFKA_VTYPE_MSGFLAGS,
                flags,
                RD_KAFKA_VTYPE_VALUE,
                record.value.as_ptr(),
                record.value.len(),
                RD_KAFKA_VTYPE_KEY,
                record.key.map_or(null(), str::as_ptr),
                record.key.map_or(0, str::len),
                RD_KAFKA_VTYPE_OPAQUE,
                record.tag.0,
                RD_KAFKA_VTYPE_TIMESTAMP,
                record.timestamp.unwrap_or(0),
                RD_KAFKA_VTYPE_HEADERS,
                headers,
                RD_KAFKA_VTYPE_END,
            )
        };
        if outcome == native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            lending.into_iter().for_each(Lending::add_record);
            return Ok(());
        }
        if !headers.is_null() {
            // SAFETY: librdkafka takes the headers over only with a record that it accepts.
            unsafe { native::rd_kafka_headers_destroy(headers) };
        }
        Err(outcome.into())
    }

    fn handle(&mut self, topic: usize) -> Result<NonNull<native::rd_kafka_topic_t>, Code> {
        if self.handles[topic].is_none() {
            let name = CString::new(self.topics[topic].as_str()).map_err(|_| Code::InvalidTopic)?;
            let client = self.producer.client().native_ptr();
            // SAFETY: the client is alive, the name is copied, and a null config stands for the client's own.
            let handle = unsafe { native::rd_kafka_topic_new(client, name.as_ptr(), null_mut()) };
            self.handles[topic] = NonNull::new(handle);
        }
        self.handles[topic].ok_or(Code::InvalidTopic)
    }
}

impl Drop for Outlet<'_> {
    fn drop(&mut self) {
        for handle in self.handles.drain(..).flatten() {
            // SAFETY: the producer outlives the outlet, and queued records have references of their own.
            unsafe { native::rd_kafka_topic_destroy(handle.as_ptr()) };
        }
    }
}

fn native_headers(headers: &Headers) -> *mut native::rd_kafka_headers_t {
    // SAFETY: each text is passed with its length, and is copied.
    unsafe {
        let list = native::rd_kafka_headers_new(headers.len());
        for (name, value) in headers.iter() {
            let (name_bytes, value_bytes) = (name.len() as isize, value.len() as isize);
            native::rd_kafka_header_add(
                list,
                name.as_ptr().cast(),
                name_bytes,
                value.as_ptr().cast(),
                value_bytes,
            );
        }
        list
    }
}
