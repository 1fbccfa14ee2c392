// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {Application, Ballot, Claim, Ending, Kind, Outcome, Phase, Score} from "./Types.sol";

/// @title A task's events and errors
/// @notice What a task assumes.
///
/// For the accounts to hold, the token's balances change only by transfers, and a transfer takes
/// from the sender no more than it says. Deposits that arrive short are refused. A token that
/// blocks a holder freezes that holder's money and nobody else's.
///
/// For results to be right, most active verifiers are honest and vote in time, and one honest
/// verifier checks each result before it is final.
///
/// Nothing is assumed of IPFS: a file that cannot be fetched never costs anyone stake.
interface ITask {
    event Joined(uint32 indexed member, address indexed account, Application application);
    event LeaveRequested(uint32 indexed member);
    event Left(uint32 indexed member);
    event Benched(uint32 indexed member, bool forGood);
    event Resumed(uint32 indexed member);
    event DutyMissed(uint32 indexed round, uint32 indexed member, Phase phase, uint256 fine);

    event RoundStarted(uint32 indexed round, Kind kind, uint32[] trainers);
    event JudgesSeated(uint32 indexed round, uint8 attempt, uint32 evaluator, uint32 aggregator);
    event PhaseEntered(uint32 indexed round, uint8 attempt, Phase phase, uint40 deadline);
    event Committed(uint32 indexed round, uint32 indexed member, bytes32 commitment);
    event Revealed(uint32 indexed round, uint32 indexed member, bytes32 cid, bytes32 salt);
    event Unsealed(bytes32 testSet, bytes32 salt);
    event SealBondLost(uint256 amount);
    event Evaluated(
        uint32 indexed round,
        uint8 attempt,
        uint32 evaluator,
        bytes32 report,
        Score[] scores,
        uint32[] weights,
        bool last
    );
    event Aggregated(uint32 indexed round, uint8 attempt, uint32 aggregator, bytes32 model);
    event Confirmed(uint32 indexed round, uint8 attempt, uint32 evaluator);
    event SentBack(uint32 indexed round, uint8 attempt, uint32 judge, uint64 contested);
    event RoundClosed(uint32 indexed round, Outcome outcome, bytes32 model, bytes32 report);
    /// @dev The next round, if there is one, is numbered as though all the others had run.
    event TrainingStopped(uint32 indexed round);
    event Ended(Ending ending);

    event Challenged(
        uint32 indexed round,
        uint8 attempt,
        uint32 challenger,
        Claim claim,
        uint64 contested,
        bytes pointer
    );
    event Voted(uint32 indexed round, uint32 indexed member, Ballot ballot);
    /// @dev `Abstain` means that neither side had a majority.
    event DisputeClosed(uint32 indexed round, uint8 attempt, Ballot majority);
    event Slashed(uint32 indexed round, uint32 indexed member, uint256 amount, uint256 bounty);
    event BondLost(uint32 indexed round, uint32 indexed member, uint256 amount);

    event Tallied(uint32 members, uint256 rewards);
    event Withdrawn(address indexed account, uint256 amount);
    event Swept(uint256 amount);

    error InvalidTerms(string field);
    error ShortDeposit(uint256 expected, uint256 received);
    error NotFactory();
    error NotInitiator(address initiator);
    error WrongPhase(Phase phase);
    error StaleTicket(uint32 round, uint8 attempt, Phase phase);
    error TooEarly(uint40 deadline);
    error TooLate(uint40 deadline);

    error AlreadyMember();
    error NotMember();
    error NotAllowed();
    error TaskFull(uint16 members);
    error WrongConsent(bytes32 spec);
    error NoRole();
    error BadLength(uint256 length, uint256 most);
    error NotEnoughMembers(uint256 members, uint256 trainers, uint256 verifiers);
    error CannotResume();

    error NotDue();
    error WrongOpening();
    error WrongCount(uint256 seats);
    error CannotStop();
    error NoSuchSeat(uint256 seats);
    error NotVerifier();
    error AlreadyChallenged();
    error AlreadyVoted();
    error NothingOwed();
}
