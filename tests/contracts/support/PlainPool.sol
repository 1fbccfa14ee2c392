// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

/// @dev What `Shuffle` does for one pool, with no thought for gas. Two members are busy in a draw.
contract PlainPool {
    uint32[] private _order;
    uint256 private _cursor;
    mapping(uint32 id => uint256) private _turnsOwed;

    function add(uint32 id) external {
        _order.push(id);
    }

    function remove(uint32 id) external {
        if (_find(id) < _cursor) _move(id, --_cursor);
        _move(id, _order.length - 1);
        _order.pop();
        delete _turnsOwed[id];
    }

    function draw(uint256 random, uint32[] calldata busy) external returns (uint32 id) {
        id = _firstFree(_cursor, _order.length, random, busy);
        if (id == 0) {
            id = _firstFree(0, _cursor, random, busy);
            if (id == 0) return 0;
            for (uint256 i = _cursor; i < _order.length; ++i) ++_turnsOwed[_order[i]];
            _cursor = 0;
        }
        if (_turnsOwed[id] > 0) --_turnsOwed[id];
        else _move(id, _cursor++);
    }

    function has(uint32 id) external view returns (bool) {
        return _find(id) < _order.length;
    }

    function members() external view returns (uint32[] memory) {
        return _order;
    }

    function _move(uint32 id, uint256 to) private {
        _order[_find(id)] = _order[to];
        _order[to] = id;
    }

    function _find(uint32 id) private view returns (uint256 place) {
        while (place < _order.length && _order[place] != id) ++place;
    }

    function _firstFree(uint256 from, uint256 to, uint256 random, uint32[] memory busy)
        private
        view
        returns (uint32)
    {
        for (uint256 step = 0; step < to - from; ++step) {
            uint32 id = _order[from + (random + step) % (to - from)];
            if (id != busy[0] && id != busy[1]) return id;
        }
        return 0;
    }
}
