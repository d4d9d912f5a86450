// The descriptor channel: a second connection to the broker, on which descriptors arrive.

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"google.golang.org/protobuf/proto"

	spawndv1 "spawnd/v1"
)

const (
	maxFrameBytes  = 64 << 10
	maxDescriptors = 64
)

type channel struct {
	conn *net.UnixConn
	id   string // For SpawnRequest.ChannelId.
}

func openChannel(socket string) (*channel, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil, err
	}
	c := &channel{conn: conn}
	// If this fails because the broker has refused the connection, its reason is there to read.
	_, _ = conn.Write([]byte("SPAWND-FD/1\n"))
	first, _, err := c.readFrame()
	if refused := first.GetRefused(); refused != nil {
		err = fmt.Errorf("%s (%s)", refused.Message, refused.Reason)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	c.id = first.GetOpened().GetChannelId()
	return c, nil
}

// take returns the descriptors of a spawn that has started. A program that starts several at once
// must keep the others' frames, which come in any order.
func (c *channel) take(spawnID string) (map[spawndv1.Descriptor_Role]*os.File, error) {
	for {
		frame, files, err := c.readFrame()
		if err != nil {
			return nil, err
		}
		sent := frame.GetDescriptors()
		if sent.GetSpawnId() != spawnID {
			closeAll(files)
			continue
		}
		if len(files) != len(sent.Descriptors) {
			closeAll(files)
			return nil, errors.New("no room for the worker's descriptors. Raise `ulimit -n`")
		}
		byRole := map[spawndv1.Descriptor_Role]*os.File{}
		for i, descriptor := range sent.Descriptors {
			byRole[descriptor.Role] = files[i]
		}
		return byRole, nil
	}
}

// readFrame never reads past the frame's end, where the next one's descriptors are.
func (c *channel) readFrame() (*spawndv1.ChannelMessage, []*os.File, error) {
	// Descriptors are attached to the first byte. Go makes them close-on-exec.
	length := make([]byte, 4)
	control := make([]byte, syscall.CmsgSpace(4*maxDescriptors))
	n, controlBytes, _, _, err := c.conn.ReadMsgUnix(length, control)
	if err != nil {
		return nil, nil, fmt.Errorf("lost the descriptor channel: %w", err)
	}
	files, err := attachedFiles(control[:controlBytes])
	if err != nil {
		return nil, nil, err
	}
	frame, err := c.readRest(length, n)
	if err != nil {
		closeAll(files)
		return nil, nil, fmt.Errorf("lost the descriptor channel: %w", err)
	}
	return frame, files, nil
}

// readRest goes on after the first n bytes of a frame's length.
func (c *channel) readRest(length []byte, n int) (*spawndv1.ChannelMessage, error) {
	if _, err := io.ReadFull(c.conn, length[n:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length)
	if size > maxFrameBytes {
		return nil, errors.New("this is not a spawnd broker")
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c.conn, body); err != nil {
		return nil, err
	}
	frame := &spawndv1.ChannelMessage{}
	return frame, proto.Unmarshal(body, frame)
}

func attachedFiles(control []byte) ([]*os.File, error) {
	messages, err := syscall.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	numbers, err := syscall.ParseUnixRights(&messages[0])
	files := make([]*os.File, len(numbers))
	for i, number := range numbers {
		files[i] = os.NewFile(uintptr(number), "worker")
	}
	return files, err
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
